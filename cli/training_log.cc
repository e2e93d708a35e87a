#include "doppio/cli/training_log.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "doppio/cli/line_chart.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::cli {
namespace {

constexpr char kLogBlob[] = "doppio/log";
constexpr size_t kFirstMeasure = 3;

// Open MPI gives each rank a terminal, wherever its own output goes.
bool PrintsToTerminal() {
  return isatty(STDOUT_FILENO) && !std::getenv("OMPI_COMM_WORLD_SIZE");
}

// fmt::print would throw once the terminal has closed, before the run is saved.
void ShowIfPossible(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string CsvCell(const std::string& text) {
  // A spreadsheet would run a cell that starts like a formula.
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell.find_first_of(",\"\r\n") == std::string::npos ? cell
                                                            : '"' + cell + '"';
}

}  // namespace

TrainingLog::TrainingLog(const Workspace& workspace,
                         std::vector<std::string> measures,
                         int64_t steps_per_epoch, int64_t last_step)
    : columns_(std::move(measures)),
      steps_per_epoch_(steps_per_epoch),
      last_step_(last_step),
      is_terminal_(PrintsToTerminal()) {
  columns_.insert(columns_.begin(), {"step", "epoch", "seconds"});
  if (!workspace.Has(kLogBlob)) return;
  const Tensor& earlier = workspace.Get(kLogBlob);
  DOPPIO_ENFORCE(earlier.shape()[-1] == std::ssize(columns_),
                 "the checkpoint's log has {} columns, and this run has {}; "
                 "give --fetch and --validation as before",
                 earlier.shape()[-1], Join(columns_));
  cells_ = earlier.ToVector<double>();
  if (!cells_.empty())
    earlier_seconds_ = cells_[cells_.size() - columns_.size() + 2];
}

void TrainingLog::ShowProgress(int64_t step, double loss) {
  if (!is_terminal_ || Seconds() < drawn_at_ + 0.1) return;
  drawn_at_ = Seconds();
  constexpr int kWidth = 30;
  const auto done =
      static_cast<size_t>(static_cast<double>(step) / last_step_ * kWidth);
  ShowIfPossible(fmt::format("\r\033[K[{:{}}] step {} of {}  loss {:.4g}",
                             std::string(done, '='), kWidth, step, last_step_,
                             loss));
}

void TrainingLog::Say(const std::string& line) {
  ShowIfPossible(fmt::format("{}{}\n", is_terminal_ ? "\r\033[K" : "",
                             PrintableLines(line)));
}

void TrainingLog::AddRow(int64_t step, const std::vector<double>& values) {
  const double epoch = static_cast<double>(step) / steps_per_epoch_,
               seconds = earlier_seconds_ + Seconds();
  cells_.insert(cells_.end(), {static_cast<double>(step), epoch, seconds});
  cells_.insert(cells_.end(), values.begin(), values.end());
  cells_.resize(RoundUp(std::ssize(cells_), std::ssize(columns_)), NAN);
  std::string line =
      fmt::format("epoch {:.4g}  step {}  {:.1f} s", epoch, step, seconds);
  for (size_t i = 0; i < values.size(); ++i)
    line += fmt::format("  {} {:.4g}", columns_[kFirstMeasure + i], values[i]);
  Say(line);
}

void TrainingLog::StoreIn(Workspace& workspace) const {
  const int64_t width = std::ssize(columns_);
  workspace.Feed(kLogBlob, Tensor::Of<double>(
                               {std::ssize(cells_) / width, width}, cells_));
}

std::string TrainingLog::Csv() const {
  std::string text;
  const auto end_of = [&](size_t i) {
    return (i + 1) % columns_.size() == 0 ? '\n' : ',';
  };
  for (size_t i = 0; i < columns_.size(); ++i)
    text += CsvCell(columns_[i]) + end_of(i);
  for (size_t i = 0; i < cells_.size(); ++i)
    text += fmt::format("{:.10g}{}", cells_[i], end_of(i));
  return text;
}

std::string TrainingLog::Svg(const std::string& loss) const {
  std::vector<Curve> curves;
  for (size_t column = kFirstMeasure; column < columns_.size(); ++column) {
    if (columns_[column] != loss && columns_[column] != "validation " + loss)
      continue;
    Curve& curve = curves.emplace_back(Curve{columns_[column], {}});
    for (size_t row = 0; row < cells_.size(); row += columns_.size()) {
      curve.points.push_back({cells_[row], cells_[row + column]});
    }
  }
  return LineChart(curves, "step");
}

}  // namespace doppio::cli
