#ifndef DOPPIO_WORKSPACE_TRAIN_TRAINING_LOG_H_
#define DOPPIO_WORKSPACE_TRAIN_TRAINING_LOG_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// The reports of a run, as a table.
class TrainingLog {
 public:
  // `measures` name the columns after step, epoch and seconds. It starts with
  // the rows that the workspace holds.
  TrainingLog(const Workspace& workspace, const FitOptions& options,
              std::vector<std::string> measures, int64_t steps_per_epoch);

  // Measures that the row lacks at its end are kept as NaN.
  FitReport AddRow(int64_t step, const std::vector<double>& values);
  // So that a checkpoint carries the rows.
  void StoreIn(Workspace& workspace) const;

  std::vector<FitReport> Reports() const;
  std::string Csv() const;
  // Each measure, in training and on held-out data, against the step.
  std::string Svg(const std::string& loss) const;

 private:
  using Clock = std::chrono::steady_clock;

  FitReport ReportAt(size_t first_cell) const;

  std::vector<std::string> columns_;
  std::vector<double> cells_;
  int64_t steps_per_epoch_;
  Clock::time_point start_ = Clock::now();
  double earlier_seconds_ = 0;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_TRAINING_LOG_H_
