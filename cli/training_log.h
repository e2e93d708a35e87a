// What `doppio train` shows and records while it runs.

#ifndef DOPPIO_CLI_TRAINING_LOG_H_
#define DOPPIO_CLI_TRAINING_LOG_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/workspace.h"

namespace doppio::cli {

class TrainingLog {
 public:
  // `measures` name the columns after step, epoch and seconds. It starts with
  // the rows that the workspace holds.
  TrainingLog(const Workspace& workspace, std::vector<std::string> measures,
              int64_t steps_per_epoch, int64_t last_step);

  // Redraws the bar, if the output is a terminal.
  void ShowProgress(int64_t step, double loss);
  void Say(const std::string& line);
  // Prints a row, and keeps it. Measures that it lacks at the end are NaN.
  void AddRow(int64_t step, const std::vector<double>& values);
  // So that a checkpoint carries the rows.
  void StoreIn(Workspace& workspace) const;

  std::string Csv() const;
  // The loss, in training and on held-out data, against the step.
  std::string Svg(const std::string& loss) const;

 private:
  using Clock = std::chrono::steady_clock;
  double Seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  std::vector<std::string> columns_;
  std::vector<double> cells_;
  int64_t steps_per_epoch_, last_step_;
  Clock::time_point start_ = Clock::now();
  double earlier_seconds_ = 0, drawn_at_ = -1;
  bool is_terminal_;
};

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_TRAINING_LOG_H_
