#ifndef DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_

#include <memory>
#include <string_view>
#include <vector>

#include "doppio/workspace/executor/bound_plan.h"

namespace doppio::executor {

// Runs a plan that has steps on accelerators. It queues those, and waits only
// before a step on another device, before state is overwritten after a step
// that may fail, and at the end. When a run finds all tensors where the last
// one did, the stretches between waits are recorded, and from then on replayed.
class StreamRunner {
 public:
  // Gives the plan's calls their streams. The plan must outlive it.
  explicit StreamRunner(BoundPlan& bound);
  ~StreamRunner();

  // When these return or throw, nothing is queued.
  void Run();
  void RunAlone(int step);

  // Of a step that has run: why it took a slow kernel, or nothing.
  std::string_view fallback(int step) const;

 private:
  struct StepState;

  kernels::Stream* StreamOf(int step) const {
    return bound_.calls_[step].context.stream;
  }
  bool NoteAddresses();
  void Record();
  void RunSteps();
  void Call(int step);
  void Finish();
  template <class Body>
  void AsStep(int step, const Body& body) const;
  template <class Body>
  void RunAndFinish(const Body& body);

  const BoundPlan& bound_;
  const Plan& plan_;
  std::vector<std::unique_ptr<kernels::Stream>> streams_;
  kernels::Stream* busy_ = nullptr;     // The one that has work queued.
  std::vector<StepState> steps_;        // By step.
  std::vector<const void*> addresses_;  // By buffer.
  enum class Phase { kCold, kWarm, kRecorded } phase_ = Phase::kCold;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
