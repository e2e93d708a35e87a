#ifndef DOPPIO_WORKSPACE_TRAIN_STOPPER_H_
#define DOPPIO_WORKSPACE_TRAIN_STOPPER_H_

#include <csignal>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

namespace doppio::train {

// Gathers the reasons to end a run early, so that all ranks stop after the same
// step and that step can be saved.
class Stopper {
 public:
  Stopper() = default;
  ~Stopper();
  Stopper(const Stopper&) = delete;
  Stopper& operator=(const Stopper&) = delete;

  // From now on SIGINT, SIGTERM and SIGHUP are reasons.
  void CatchSignals();

  // Calls the host's code, unless that has thrown before. An exception is a
  // reason, and is kept for RethrowIfAny.
  template <class Body>
  void Call(const Body& body) {
    if (thrown_) return;
    try {
      body();
    } catch (...) {
      thrown_ = std::current_exception();
      if (!thrown_) throw;  // The thread is being cancelled.
    }
  }

  // Also polls the InterruptHook. All ranks make this call together.
  bool AnyRankStops(const std::function<bool()>& should_stop);

  void RethrowIfAny() const;

 private:
  std::exception_ptr thrown_;
  bool catches_signals_ = false;
  std::vector<std::pair<int, struct sigaction>> handlers_to_restore_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_STOPPER_H_
