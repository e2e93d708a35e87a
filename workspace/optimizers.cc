// The built-in optimizers, which train/ knows only as UpdateRules.

#include "doppio/workspace/kfac/kfac.h"
#include "doppio/workspace/train/first_order.h"
#include "doppio/workspace/train/lbfgs.h"
#include "doppio/workspace/train/update_rule.h"

namespace doppio::train {

std::unique_ptr<UpdateRule> MakeUpdateRule(
    Workspace& workspace, const NetDef& net,
    const std::vector<std::string>& parameters, const std::string& prefix,
    const TrainingOptions& options) {
  if (options.optimizer == Optimizer::kKfac) {
    return std::make_unique<kfac::Kfac>(workspace, net, parameters, prefix,
                                        options);
  }
  if (options.optimizer == Optimizer::kLbfgs)
    return std::make_unique<Lbfgs>(workspace, net, parameters, prefix, options);
  return std::make_unique<FirstOrderRule>(net, parameters, prefix, options);
}

}  // namespace doppio::train
