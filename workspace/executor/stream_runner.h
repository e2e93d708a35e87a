#ifndef DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_

#include <memory>
#include <vector>

#include "doppio/workspace/executor/program.h"

namespace doppio {

// Runs a program that has steps on an accelerator. It queues those, and waits
// only before a step on the host, before state is overwritten after a step that
// may fail, and at the end. When a run finds all tensors where the last one
// did, the stretches between waits are recorded, and from then on replayed.
class StreamRunner {
 public:
  // Both must outlive it.
  StreamRunner(Program& program, const Graph& graph);
  ~StreamRunner();

  // When these return or throw, nothing is queued.
  void Run();
  void RunAlone(int step);

 private:
  struct Plan;

  void PlanWaits();
  bool NoteAddresses();
  void Record();
  void RunSteps();
  void Call(int step);
  void Finish();
  template <class Body>
  void AsStep(int step, const Body& body) const;

  const Program& program_;
  const Graph& graph_;
  std::unique_ptr<kernels::Stream> stream_;
  std::vector<Plan> plans_;             // By step.
  std::vector<const void*> addresses_;  // By slot.
  enum class Phase { kCold, kWarm, kRecorded } phase_ = Phase::kCold;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STREAM_RUNNER_H_
