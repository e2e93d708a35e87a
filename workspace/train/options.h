#ifndef DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_
#define DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/net_options.h"

namespace doppio {

enum class Optimizer { kSgd, kAdam, kAdagrad, kKfac };

struct TrainingOptions {
  // A blob of one element.
  std::string loss;
  Optimizer optimizer = Optimizer::kAdam;
  // By default 0.01 for SGD and Adagrad, 0.001 for Adam and 0.05 for K-FAC.
  std::optional<double> learning_rate = {};
  // By default 0 for SGD, and 0.9 for K-FAC and as Adam's beta1.
  std::optional<double> momentum = {};
  // Each step also shrinks the parameters by this times the learning rate.
  double weight_decay = 0;
  // If it is positive, a longer gradient is scaled to this Euclidean length.
  double clip = 0;
  std::vector<std::string> frozen = {};
  // Its outputs are kept beside the loss.
  NetOptions net = {};
  // Hears what the user should know, such as a change of damping.
  std::function<void(const std::string&)> on_notice = {};
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_
