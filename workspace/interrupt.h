// Stopping a loop of runs, such as a While or a plan, from outside the net.

#ifndef DOPPIO_WORKSPACE_INTERRUPT_H_
#define DOPPIO_WORKSPACE_INTERRUPT_H_

#include <functional>

#include "doppio/core/export.h"

namespace doppio {

// While one exists, the loops that its thread runs call `check` between runs.
// To stop them it throws, and the exception reaches whoever started the run.
// The blobs are then as the last whole run left them. Of nested hooks, the
// innermost counts.
class DOPPIO_EXPORT InterruptHook {
 public:
  explicit InterruptHook(std::function<void()> check);
  ~InterruptHook();
  InterruptHook(const InterruptHook&) = delete;
  InterruptHook& operator=(const InterruptHook&) = delete;

  // For a loop to call between runs. It calls this thread's hook, if there is
  // one, and lets another thread fork.
  static void Poll();

 private:
  std::function<void()> check_;
  const InterruptHook* outer_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INTERRUPT_H_
