// What an optimizer provides to a Trainer.

#ifndef DOPPIO_WORKSPACE_TRAIN_UPDATE_RULE_H_
#define DOPPIO_WORKSPACE_TRAIN_UPDATE_RULE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "doppio/workspace/train/step_writer.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::train {

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  // The model as the rule needs it. The sharding and WriteUpdate's writer must
  // be made from this net.
  virtual const NetDef& net() const = 0;

  // Stores each parameter's next version, and the optimizer's state.
  virtual void WriteUpdate(StepWriter& w) const = 0;

  // Nets that run before the update, and after it.
  virtual std::vector<Trainer::Part> PartsBefore(const Sharding&) const {
    return {};
  }
  virtual std::vector<Trainer::Part> PartsAfter(const Sharding&) const {
    return {};
  }

  // Follows each step that succeeds. `step` counts from 0, as for Part::period.
  virtual void AfterStep(int64_t /*step*/) {}
};

// Whether a part with this period runs in that step.
inline bool IsDue(int64_t step, int64_t period) {
  return step < period || step % period == 0;
}

// That of `options.optimizer`, whose blobs' names start with `prefix`. The
// workspace must outlive it. It is defined in workspace/optimizers.cc, which
// knows all the optimizers.
std::unique_ptr<UpdateRule> MakeUpdateRule(
    Workspace& workspace, const NetDef& net,
    const std::vector<std::string>& parameters, const std::string& prefix,
    const TrainingOptions& options);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_UPDATE_RULE_H_
