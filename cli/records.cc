#include "doppio/cli/records.h"

#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/train/checkpoint.h"

DECLARE_string(checkpoint);
DECLARE_string(log);
DECLARE_string(plot);

namespace doppio::cli {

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
    log_.Say(error.what());
  }
  written_at_ = Clock::now();
  has_news_ = false;
}

void Records::Finish() {
  Mistakes failures;
  for (const auto write : {&Records::WriteCheckpoint, &Records::WriteWeights,
                           &Records::WriteReports}) {
    try {
      (this->*write)();
    } catch (const Error& error) {
      failures.Add(error.what());
    }
  }
  failures.ThrowIfAny();
}

void Records::WriteCheckpoint() {
  if (FLAGS_checkpoint.empty() || !has_unsaved_steps_) return;
  log_.StoreIn(workspace_);
  SaveCheckpoint(workspace_, FLAGS_checkpoint);
  saved_at_ = Clock::now();
  has_unsaved_steps_ = false;
}

void Records::WriteWeights() {
  if (!FLAGS_output.empty())
    WriteTensors(FLAGS_output, FetchParameters(workspace_));
}

void Records::WriteReports() {
  if (!FLAGS_log.empty()) WriteFile(FLAGS_log, {log_.Csv()});
  if (!FLAGS_plot.empty()) WriteFile(FLAGS_plot, {log_.Svg(FLAGS_loss)});
}

}  // namespace doppio::cli
