#ifndef DOPPIO_WORKSPACE_TRAIN_BEST_WEIGHTS_H_
#define DOPPIO_WORKSPACE_TRAIN_BEST_WEIGHTS_H_

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/train/fit.h"

namespace doppio::train {

// Keeps the weights of the best report, and counts the reports since. Its state
// is in the workspace, and so in checkpoints. All ranks get the same reports,
// and so decide alike.
class BestWeights {
 public:
  // `measures` are those of a report, and `trained` the parameters that an
  // optimizer changes. The workspace and the options must outlive it.
  BestWeights(Workspace& workspace, const NetDef& net,
              const FitOptions& options,
              const std::vector<std::string>& measures,
              std::vector<std::string> trained);

  void Judge(const FitReport& report);
  bool is_out_of_patience() const {
    return options_.patience > 0 && reports_since_ >= options_.patience;
  }
  // That of the best report, or 0 if none has had a finite measure.
  int64_t step() const { return step_; }

  // For the user: why the run has stopped early, and which weights it keeps.
  std::string Verdict(bool has_steps_left) const;
  // Puts the best weights in place of the last.
  void Restore() const;

 private:
  void ChooseMeasure(const std::vector<std::string>& measures);

  Workspace& workspace_;
  const FitOptions& options_;
  std::vector<std::string> weights_;
  std::string measure_;
  bool maximises_ = false;
  double value_ = NAN;
  int64_t step_ = 0, reports_since_ = 0;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_BEST_WEIGHTS_H_
