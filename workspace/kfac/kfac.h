// K-FAC as nets of ordinary operators. docs/kfac.md has the formulas.

#ifndef DOPPIO_WORKSPACE_KFAC_KFAC_H_
#define DOPPIO_WORKSPACE_KFAC_KFAC_H_

#include <string>
#include <vector>

#include "doppio/workspace/kfac/blocks.h"
#include "doppio/workspace/kfac/loss_model.h"
#include "doppio/workspace/train/update_rule.h"

namespace doppio::kfac {

class Kfac final : public train::UpdateRule {
 public:
  // The names of its blobs start with `prefix`.
  Kfac(Workspace& workspace, const NetDef& net,
       const std::vector<std::string>& parameters, std::string prefix,
       const TrainingOptions& options);

  const NetDef& net() const override { return tagged_.net; }
  void WriteUpdate(train::StepWriter& w) const override;
  std::vector<Trainer::Part> PartsBefore(
      const train::Sharding& sharding) const override;
  std::vector<Trainer::Part> PartsAfter(
      const train::Sharding& sharding) const override;
  void AfterStep(int64_t step) override;

 private:
  // Moves the factors and diagonals towards this batch's.
  NetDef StatisticsNet(const train::Sharding& sharding) const;
  // Damps and inverts the factors.
  NetDef InversesNet() const;
  // After an update, compares the change of the loss with the predicted one.
  NetDef DampingNet(const train::Sharding& sharding) const;

  // Tells of the blocks whose damping the last inversion raised, once for each.
  void ReportRaisedDamping(int64_t step);

  // One that leaves the net's own state, such as running means, and
  // the step's outputs alone. It starts from the graph of `analysis`.
  train::StepWriter SideWriter(const train::Sharding& sharding,
                               const NetAnalysis& analysis) const;
  Value Damping(train::StepWriter& w) const;
  // Side 0 is the input's factor, and 1 the output's.
  std::string FactorName(const Block& block, int side,
                         bool inverse = false) const;
  Value Factor(train::StepWriter& w, const Block& block, int side,
               bool inverse = false) const;
  // Of a block that has no factors.
  std::string DiagonalName(const Piece& piece) const;
  // Given and giving a value for each of the block's pieces,
  Values Preconditioned(train::StepWriter& w, const Block& block,
                        const Values& gradients) const;
  // or for each parameter.
  Values Preconditioned(train::StepWriter& w, const Values& gradients) const;
  // The change of the parameters is step * u + momentum * v, where u is the
  // preconditioned gradient and v the last change.
  struct Coefficients {
    Value step, momentum;
  };
  // Those that minimise the quadratic model. `ug` is Dot(u, g).
  Coefficients AdaptedCoefficients(train::StepWriter& w, LossModel& model,
                                   const Values& g, const Values& u,
                                   const Values& v, Value ug) const;
  // Those of the options, with the step cut to the norm constraint.
  Coefficients ConstrainedCoefficients(train::StepWriter& w, LossModel& model,
                                       Value ug) const;
  Values Velocities(train::StepWriter& w) const;
  Values Parameters() const;
  void Notice(const std::string& text) const;

  Workspace& workspace_;
  std::string prefix_;
  TrainingOptions options_;
  TaggedNet tagged_;
  Layers layers_;
  std::vector<std::string> parameters_;  // In the order of the blocks.
  std::vector<bool> reported_;
};

// The piece's elements of a value that is shaped like its parameter.
Value ElementsOf(train::StepWriter& w, const Piece& piece, Value whole);

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_KFAC_H_
