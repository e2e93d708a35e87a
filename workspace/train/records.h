#ifndef DOPPIO_WORKSPACE_TRAIN_RECORDS_H_
#define DOPPIO_WORKSPACE_TRAIN_RECORDS_H_

#include <chrono>
#include <functional>
#include <optional>

#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/model_output.h"
#include "doppio/workspace/train/training_log.h"

namespace doppio::train {

// Writes the files that Fit's options ask for, when they are due.
class Records {
 public:
  // The workspace holds a batch. Throws if the model cannot be written.
  Records(Workspace& workspace, const NetDef& model, const TrainingLog& log,
          const FitOptions& options);

  // `is_last` leaves the writing to Finish.
  void AfterStep(bool reported, bool is_last);
  // Writes the log and the plot. A failure gives a notice, and the run goes on.
  void TryReports();
  // The same for the weights and the adapters.
  void TryWeights(const std::vector<std::string>& trained);
  // Writes the checkpoint, calls `choose_weights`, and writes the weights and
  // then the reports. A failure is thrown once the others have been tried.
  void Finish(const std::vector<std::string>& trained,
              const std::function<void()>& choose_weights);

 private:
  using Clock = std::chrono::steady_clock;

  void WriteCheckpoint();
  void WriteAdapters(const std::vector<std::string>& trained);
  void WriteWeights();
  void WriteReports();

  Workspace& workspace_;
  const NetDef& model_;
  const TrainingLog& log_;
  const FitOptions& options_;
  std::optional<ModelOutput> output_;
  Clock::time_point saved_at_ = Clock::now(), written_at_ = {};
  bool has_unsaved_steps_ = false, has_news_ = false;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_RECORDS_H_
