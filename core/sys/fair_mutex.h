#ifndef DOPPIO_CORE_SYS_FAIR_MUTEX_H_
#define DOPPIO_CORE_SYS_FAIR_MUTEX_H_

#include <mutex>
#include <shared_mutex>

#include "doppio/core/export.h"

namespace doppio {

// A shared mutex on which a stream of readers cannot keep a writer waiting for
// ever, as they can on glibc's: whoever waits for `access_` holds `queue_`.
// In a child of fork() it is unlocked. So that what it protects is whole there,
// take a ForkGuard after it.
class DOPPIO_EXPORT FairMutex {
 public:
  FairMutex();
  ~FairMutex();

  void lock() {
    const std::lock_guard in_line(queue_);
    access_.lock();
  }
  void lock_shared() {
    const std::lock_guard in_line(queue_);
    access_.lock_shared();
  }
  void unlock() { access_.unlock(); }
  void unlock_shared() { access_.unlock_shared(); }

 private:
  struct Instances;

  std::mutex queue_;
  std::shared_mutex access_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SYS_FAIR_MUTEX_H_
