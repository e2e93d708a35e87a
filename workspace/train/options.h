#ifndef DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_
#define DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/net_options.h"

namespace doppio {

enum class Optimizer { kSgd, kAdam, kAdagrad, kKfac, kLbfgs };

// How Fit changes the learning rate. The last two take it to 0 at the end.
enum class Schedule { kConstant, kLinear, kCosine };

// What K-FAC sends back through the net to measure curvature.
enum class CurvatureEstimate {
  kPropagated,  // A root of the loss's Fisher matrix, times random signs.
  kSampled,     // The gradient at targets drawn from the model.
  kExact,       // Each column of that root in turn.
  kEmpirical,   // The gradient at the true targets.
};

struct KfacOptions {
  CurvatureEstimate estimate = CurvatureEstimate::kPropagated;
  double damping = 0.001;
  // The most that a step may change each predicted number, as a mean square in
  // the Fisher metric; 0 for no limit.
  double norm_constraint = 6e-5;
  // How much of the statistics stays at each of their updates.
  double decay = 0.8;
  // In steps. Both are also updated in each step before the first period ends.
  int64_t statistics_period = 5;
  int64_t inverse_period = 10;
  // Lowers the damping while the quadratic model predicts well, and else raises
  // it.
  bool adapt_damping = false;
  // Takes rate and momentum from that model, in place of the norm constraint.
  // The learning rate is then a factor for both, by default 1.
  bool adapt_rate = false;
};

struct TrainingOptions {
  // A blob of one element, or a standard loss (train/loss.h) such as
  // "cross_entropy(logits, labels)".
  std::string loss;
  Optimizer optimizer = Optimizer::kAdam;
  // By default 0.01 for SGD and Adagrad, 0.001 for Adam and 0.1 for K-FAC.
  // For L-BFGS it is the first length that the line search tries, by default 1.
  std::optional<double> learning_rate = {};
  // By default 0 for SGD, 0.6 for K-FAC, and 0.9 as Adam's beta1.
  std::optional<double> momentum = {};
  // Each step also shrinks the parameters by this times the learning rate.
  double weight_decay = 0;
  // If it is positive, a longer gradient is scaled to this Euclidean length.
  double clip = 0;
  // Names of parameters, in which * stands for any text. If `trained` has any,
  // only those are trained, beside adapters and a new output layer. `frozen`
  // wins over all.
  std::vector<std::string> frozen = {};
  std::vector<std::string> trained = {};
  // If it is positive, a batch is taken in passes of at most so many rows,
  // whose gradients are summed.
  int64_t micro_batch = 0;
  // If it is positive, the bytes that a step may take, with the weights and the
  // optimizer's state. To keep within them for a batch like the first, the step
  // recomputes activations, and then takes smaller micro-batches.
  int64_t memory = 0;
  KfacOptions kfac = {};
  // Its outputs are kept beside the loss.
  NetOptions net = {};
  // Hears what the user should know, such as a change of damping, or an
  // option that differs from the checkpoint's.
  std::function<void(const std::string&)> on_notice = {};
  // The blobs that hold the batch, as Batches::FeedShard feeds them. With none,
  // each rank of an MPI job trains alone, and micro-batches are cut from all
  // that the net reads beside its parameters.
  std::vector<std::string> sharded = {};
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_OPTIONS_H_
