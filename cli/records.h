#ifndef DOPPIO_CLI_RECORDS_H_
#define DOPPIO_CLI_RECORDS_H_

#include <chrono>

#include "doppio/cli/training_log.h"

namespace doppio::cli {

// Writes the files of `doppio train` that its flags ask for, when they are due.
class Records {
 public:
  Records(Workspace& workspace, TrainingLog& log)
      : workspace_(workspace), log_(log) {}

  // `is_last` leaves the writing to Finish.
  void AfterStep(bool reported, bool is_last);
  // Writes the log and the plot. A failure is told, but is not worth the run.
  void TryReports();
  // Writes the checkpoint, the weights and then the reports. A failure is
  // thrown once the others have been tried.
  void Finish();

 private:
  using Clock = std::chrono::steady_clock;

  void WriteCheckpoint();
  void WriteWeights();
  void WriteReports();

  Workspace& workspace_;
  TrainingLog& log_;
  Clock::time_point saved_at_ = Clock::now(), written_at_ = {};
  bool has_unsaved_steps_ = false, has_news_ = false;
};

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_RECORDS_H_
