// The optimizers that need nothing but the gradient.

#ifndef DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_
#define DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_

#include <string>
#include <utility>
#include <vector>

#include "doppio/workspace/train/update_rule.h"

namespace doppio::train {

// SGD, Adam or Adagrad.
class FirstOrderRule final : public UpdateRule {
 public:
  // The names of its blobs start with `prefix`.
  FirstOrderRule(NetDef net, std::vector<std::string> parameters,
                 std::string prefix, TrainingOptions options)
      : net_(std::move(net)),
        parameters_(std::move(parameters)),
        prefix_(std::move(prefix)),
        options_(std::move(options)) {}

  const NetDef& net() const override { return net_; }
  void WriteUpdate(StepWriter& w) const override;

 private:
  NetDef net_;
  std::vector<std::string> parameters_;
  std::string prefix_;
  TrainingOptions options_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_
