#include "doppio/workspace/train/records.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/transform/fine_tuning.h"

namespace doppio::train {

Records::Records(Workspace& workspace, const NetDef& model,
                 const TrainingLog& log, const FitOptions& options)
    : workspace_(workspace), model_(model), log_(log), options_(options) {
  if (options.output.empty()) return;
  // The labels of a standard loss are no input of the model.
  std::vector<std::string> inputs = BlobsRead(model);
  std::erase_if(inputs, [&](const std::string& name) {
    return std::ranges::count(options.training.sharded, name) == 0;
  });
  output_.emplace(workspace, model, options.output, options.source, inputs);
}

void Records::AfterStep(bool reported, bool is_last) {
  using std::chrono_literals::operator""s;
  has_unsaved_steps_ = true;
  if (is_last) return;
  const Clock::time_point now = Clock::now();
  if (reported || now - saved_at_ > 60s) WriteCheckpoint();
  has_news_ |= reported;
  if (has_news_ && now - written_at_ > 1s) TryReports();
}

void Records::TryReports() {
  try {
    WriteReports();
  } catch (const Error& error) {
    options_.training.on_notice(error.what());
  }
  written_at_ = Clock::now();
  has_news_ = false;
}

void Records::TryWeights(const std::vector<std::string>& trained) {
  try {
    WriteAdapters(trained);
    WriteWeights();
  } catch (const Error& error) {
    options_.training.on_notice(error.what());
  }
}

void Records::Finish(const std::vector<std::string>& trained,
                     const std::function<void()>& choose_weights) {
  Mistakes failures;
  const auto attempt = [&](const std::function<void()>& write) {
    try {
      write();
    } catch (const Error& error) {
      failures.Add(error);
    }
  };
  attempt([&] { WriteCheckpoint(); });
  choose_weights();
  attempt([&] { WriteAdapters(trained); });
  attempt([&] { WriteWeights(); });
  attempt([&] { WriteReports(); });
  failures.ThrowIfAny();
}

void Records::WriteCheckpoint() {
  if (options_.checkpoint.empty() || !has_unsaved_steps_) return;
  log_.StoreIn(workspace_);
  SaveCheckpoint(workspace_, options_.checkpoint);
  saved_at_ = Clock::now();
  has_unsaved_steps_ = false;
}

void Records::WriteAdapters(const std::vector<std::string>& trained) {
  if (options_.adapters.empty()) return;
  WriteWithNotes(options_.adapters, FetchAdapters(workspace_, model_, trained),
                 workspace_);
}

void Records::WriteWeights() {
  if (output_) output_->Write(workspace_);
}

void Records::WriteReports() {
  if (!options_.log.empty()) WriteFile(options_.log, {log_.Csv()});
  if (!options_.plot.empty())
    WriteFile(options_.plot, {log_.Svg(options_.training.loss)});
}

}  // namespace doppio::train
