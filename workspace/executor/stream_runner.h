#ifndef DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_

#include <memory>
#include <vector>

#include "doppio/workspace/executor/bound_plan.h"

namespace doppio::executor {

// Runs a plan that has steps on an accelerator. It queues those, and waits
// only before a step on the host, before state is overwritten after a step that
// may fail, and at the end. When a run finds all tensors where the last one
// did, the stretches between waits are recorded, and from then on replayed.
class StreamRunner {
 public:
  // Gives the plan's calls their stream. The plan must outlive it.
  explicit StreamRunner(BoundPlan& bound);
  ~StreamRunner();

  // When these return or throw, nothing is queued.
  void Run();
  void RunAlone(int step);

 private:
  struct StepState;

  void PlanWaits();
  bool NoteAddresses();
  void Record();
  void RunSteps();
  void Call(int step);
  void Finish();
  template <class Body>
  void AsStep(int step, const Body& body) const;

  const BoundPlan& bound_;
  const Plan& plan_;
  std::unique_ptr<kernels::Stream> stream_;
  std::vector<StepState> steps_;        // By step.
  std::vector<const void*> addresses_;  // By buffer.
  enum class Phase { kCold, kWarm, kRecorded } phase_ = Phase::kCold;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
