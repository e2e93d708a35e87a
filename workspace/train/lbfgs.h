// L-BFGS. docs/lbfgs.md has the method.
//
// The step's net gives the loss, and leaves the parameters as they are. The
// search follows in a child of the workspace, so that its trial points leave no
// trace.

#ifndef DOPPIO_WORKSPACE_TRAIN_LBFGS_H_
#define DOPPIO_WORKSPACE_TRAIN_LBFGS_H_

#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/train/update_rule.h"

namespace doppio::train {

class Lbfgs final : public UpdateRule {
 public:
  // The names of its blobs start with `prefix`.
  Lbfgs(Workspace& workspace, NetDef net, std::vector<std::string> parameters,
        std::string prefix, const TrainingOptions& options);

  const NetDef& net() const override { return net_; }
  void WriteUpdate(StepWriter& w) const override;
  std::vector<Trainer::Part> PartsBefore(const Sharding&) const override;
  void AfterStep(int64_t step) override;

 private:
  // All parameters end to end, with two numbers for a complex one.
  using Vector = std::vector<double>;
  struct Point {
    Vector x, gradient;
    double loss = 0;
  };

  std::string EarlierName(size_t i) const;
  // Puts back the state that this step began with.
  void Rewind(Workspace& workspace) const;
  void FeedParameters(const Vector& x, Workspace& workspace) const;
  // At x, as the parameters' types round it. Throws outside the loss's domain.
  Point Evaluate(const Vector& x);
  // If the gradient there is not finite, it takes the step back and throws.
  Point Start();
  // None if it finds no lower loss.
  std::optional<Point> Search(const Point& start, const Vector& history);

  Workspace& workspace_;
  NetDef net_;
  std::vector<std::string> parameters_, gradients_;
  std::vector<std::string>
      state_;  // The net's, and that of the random numbers.
  std::string prefix_;
  TrainingOptions options_;
  Workspace trial_;
  NetDef trial_def_;
  std::optional<Net> trial_net_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_LBFGS_H_
