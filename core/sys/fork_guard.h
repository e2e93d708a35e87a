// A child of fork() has only the thread that forked. What another thread was
// changing stays half changed there, and its locks stay locked.

#ifndef DOPPIO_CORE_SYS_FORK_GUARD_H_
#define DOPPIO_CORE_SYS_FORK_GUARD_H_

#include <functional>

#include "doppio/core/export.h"

namespace doppio {

// While one exists, a fork() in another thread waits. Guards may nest, and do
// not wait for each other. The work under one must end without help from other
// callers, so take a lock that is held for long before the guard.
class DOPPIO_EXPORT ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  // While one exists, the guards that its thread already had do not count.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    int depth_;
  };
};

// As for pthread_atfork, but they run while no other thread has a guard. So
// they may take a lock that guarded threads need.
struct ForkHandlers {
  std::function<void()> before;
  std::function<void(bool is_child)> after;
};
DOPPIO_EXPORT void AddForkHandlers(ForkHandlers handlers);

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_FORK_GUARD_H_
