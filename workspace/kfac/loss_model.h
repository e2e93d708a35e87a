// The loss as K-FAC sees it: a mean over examples of negative log-likelihoods,
// of which the heaviest has weight 1. The net's own loss is some multiple of
// that, so the same damping and rate suit a sum and a mean.

#ifndef DOPPIO_WORKSPACE_KFAC_LOSS_MODEL_H_
#define DOPPIO_WORKSPACE_KFAC_LOSS_MODEL_H_

#include <functional>
#include <vector>

#include "doppio/workspace/kfac/net_analysis.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/train/step_writer.h"

namespace doppio::kfac {

class LossModel {
 public:
  // The writer's graph must start as that of `analysis`.
  LossModel(train::StepWriter& w, const NetAnalysis& analysis);

  // These are float64 scalars, and concern the whole batch, not a shard.
  Value examples() const { return batch_examples_; }
  Value multiple() const { return multiple_; }
  // The numbers predicted for an example; with no tag, by the last layer.
  Value outputs() const { return outputs_; }
  // The loss over its multiple.
  Value Normalised();
  // For squared errors, their mean if that is above 1. Otherwise 1.
  Value Variance();

  // Calls pass(of, seeds) for each backward pass of an estimate. The squares of
  // what reaches an example, summed over passes, estimate its curvature.
  void ForEachPass(
      CurvatureEstimate estimate,
      const std::function<void(const Values&, const Values&)>& pass);

  // B' J v for each tag, where J is the Jacobian of its prediction, and B B'
  // its Fisher matrix. The Gauss-Newton form u' C v is Dot of two such lists.
  Values Whitened(const Values& parameters, const Values& direction);

 private:
  struct TaggedLoss {
    Node tag;
    Value root_weight;
  };

  Value Seed(const TaggedLoss& term, CurvatureEstimate estimate,
             int64_t column);
  Value Rows(const TaggedLoss& term, Value x);
  Value RowSums(Value x) { return w_.Op("ReduceSum", {x}, {{"axes", {1}}}); }

  train::StepWriter& w_;
  const NetAnalysis& analysis_;
  std::vector<TaggedLoss> terms_;
  Value examples_;  // In this rank's shard.
  Value batch_examples_, multiple_, outputs_;
};

// A float64 scalar: the sum of all products.
Value Dot(train::StepWriter& w, const Values& a, const Values& b);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_LOSS_MODEL_H_
