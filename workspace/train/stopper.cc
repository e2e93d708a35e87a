#include "doppio/workspace/train/stopper.h"

#include <atomic>

#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/interrupt.h"

namespace doppio::train {
namespace {

std::atomic<bool> stop_signal_arrived = false;

}  // namespace

Stopper::~Stopper() {
  for (const auto& [signal, handler] : handlers_to_restore_)
    sigaction(signal, &handler, nullptr);
}

void Stopper::CatchSignals() {
  stop_signal_arrived = false;
  catches_signals_ = true;
  const bool alone = JobSize() == 1;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction earlier = {};
    sigaction(signal, nullptr, &earlier);
    if (signal == SIGHUP && earlier.sa_handler == SIG_IGN) continue;  // nohup
    struct sigaction action = {};
    action.sa_handler = [](int) { stop_signal_arrived = true; };
    action.sa_flags = SA_RESTART;
    // A second signal ends the program at once. But a terminal that closes may
    // send two, and mpirun passes on one that a batch system has sent to all.
    if (alone && signal != SIGHUP) action.sa_flags |= SA_RESETHAND;
    sigaction(signal, &action, nullptr);
    if (alone) handlers_to_restore_.emplace_back(signal, earlier);
  }
}

bool Stopper::AnyRankStops(const std::function<bool()>& should_stop) {
  bool asked = false;
  Call([&] {
    InterruptHook::Poll();
    asked = should_stop && should_stop();
  });
  double count = asked || thrown_ || (catches_signals_ && stop_signal_arrived);
  distributed::SumOverRanks({&count, 1});
  return count > 0;
}

void Stopper::RethrowIfAny() const {
  if (thrown_) std::rethrow_exception(thrown_);
}

}  // namespace doppio::train
