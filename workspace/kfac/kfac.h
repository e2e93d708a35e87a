// K-FAC as nets of ordinary operators. docs/kfac.md has the formulas.

#ifndef DOPPIO_WORKSPACE_KFAC_KFAC_H_
#define DOPPIO_WORKSPACE_KFAC_KFAC_H_

#include <string>
#include <vector>

#include "doppio/workspace/kfac/loss_model.h"

namespace doppio::kfac {

class Kfac {
 public:
  // The names of its blobs start with `prefix`.
  Kfac(Workspace& workspace, const NetDef& net,
       const std::vector<std::string>& parameters, std::string prefix,
       const TrainingOptions& options);

  // The net that WriteUpdate's writer must start from.
  const NetDef& tagged_net() const { return tagged_.net; }

  // Moves the factors and diagonals towards this batch's.
  NetDef StatisticsNet(const train::Sharding& sharding) const;
  // Damps and inverts the factors.
  NetDef InversesNet() const;
  // Stores each parameter's next version.
  void WriteUpdate(train::StepWriter& w) const;
  // After an update, compares the change of the loss with the predicted one.
  NetDef DampingNet(const train::Sharding& sharding) const;

  // Tells of the blocks whose damping the last inversion raised, once for each.
  void ReportRaisedDamping();

 private:
  // One that leaves the net's own state, such as running means, and
  // the step's outputs alone.
  train::StepWriter SideWriter(const train::Sharding& sharding) const;
  Value Damping(train::StepWriter& w) const;
  // Side 0 is the input's factor, and 1 the output's.
  std::string FactorName(const Block& block, int side,
                         bool inverse = false) const;
  Value Factor(train::StepWriter& w, const Block& block, int side,
               bool inverse = false) const;
  Values Preconditioned(train::StepWriter& w, const Block& block,
                        const Values& gradients) const;
  Values Velocities(train::StepWriter& w) const;
  Values Parameters() const;
  void Notice(const std::string& text) const;

  Workspace& workspace_;
  std::string prefix_;
  TrainingOptions options_;
  TaggedNet tagged_;
  Survey survey_;
  std::vector<Block> blocks_;
  std::vector<std::string> parameters_;  // In the order of the blocks.
  std::vector<bool> reported_;
};

}  // namespace doppio::kfac

#endif  // DOPPIO_WORKSPACE_KFAC_KFAC_H_
