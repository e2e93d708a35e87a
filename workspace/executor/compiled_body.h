#ifndef DOPPIO_WORKSPACE_EXECUTOR_COMPILED_BODY_H_
#define DOPPIO_WORKSPACE_EXECUTOR_COMPILED_BODY_H_

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "doppio/core/shapes.h"
#include "doppio/workspace/executor/compiled_net.h"
#include "doppio/workspace/executor/plan.h"

namespace doppio::executor {

// A Scan's body as a net of one stage for one device, and its last few plans.
// Safe from several threads.
class CompiledBody {
 public:
  // Null if the body has nothing to do.
  std::shared_ptr<const Plan> PlanFor(const Shapes& s);

  // These no longer change once there is a plan.
  std::vector<int> ports;    // By input of the stage: the Scan's input.
  std::vector<int> results;  // By output of the Scan: the stage's output.

 private:
  void Compile(const internal::Preparation& call);

  std::mutex mutex_;
  std::optional<CompiledNet> net_;
  std::deque<std::shared_ptr<const Plan>> plans_;  // The newest is first.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_COMPILED_BODY_H_
