#include "doppio/workspace/train/training_log.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/io/table_cells.h"
#include "doppio/workspace/train/line_chart.h"

namespace doppio::train {
namespace {

constexpr char kLogBlob[] = "doppio/log";
constexpr size_t kFirstMeasure = 3;

}  // namespace

TrainingLog::TrainingLog(const Workspace& workspace, const FitOptions& options,
                         std::vector<std::string> measures,
                         int64_t steps_per_epoch)
    : columns_(std::move(measures)), steps_per_epoch_(steps_per_epoch) {
  columns_.insert(columns_.begin(), {"step", "epoch", "seconds"});
  if (!workspace.Has(kLogBlob)) return;
  const Tensor& earlier = workspace.Get(kLogBlob);
  DOPPIO_ENFORCE(earlier.shape()[-1] == std::ssize(columns_),
                 "the checkpoint's log has {} columns, and this run has {}; "
                 "give {} and {} as before",
                 earlier.shape()[-1], Join(columns_),
                 options.option_name("outputs"),
                 options.option_name("validation"));
  cells_ = earlier.ToVector<double>();
  if (!cells_.empty())
    earlier_seconds_ = cells_[cells_.size() - columns_.size() + 2];
}

FitReport TrainingLog::AddRow(int64_t step, const std::vector<double>& values) {
  const size_t first = cells_.size();
  const std::chrono::duration<double> taken = Clock::now() - start_;
  cells_.insert(cells_.end(), {static_cast<double>(step),
                               static_cast<double>(step) / steps_per_epoch_,
                               earlier_seconds_ + taken.count()});
  cells_.insert(cells_.end(), values.begin(), values.end());
  cells_.resize(first + columns_.size(), NAN);
  FitReport report = ReportAt(first);
  report.measures.resize(values.size());
  return report;
}

FitReport TrainingLog::ReportAt(size_t first_cell) const {
  const double* row = &cells_[first_cell];
  FitReport report = {std::llround(row[0]), row[1], row[2]};
  for (size_t i = kFirstMeasure; i < columns_.size(); ++i)
    report.measures.emplace_back(columns_[i], row[i]);
  return report;
}

std::vector<FitReport> TrainingLog::Reports() const {
  std::vector<FitReport> reports;
  for (size_t first = 0; first < cells_.size(); first += columns_.size())
    reports.push_back(ReportAt(first));
  return reports;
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
    text += io::CsvCell(columns_[i]) + end_of(i);
  for (size_t i = 0; i < cells_.size(); ++i)
    text += fmt::format("{:.10g}{}", cells_[i], end_of(i));
  return text;
}

std::string TrainingLog::Svg(const std::string& loss) const {
  std::vector<std::vector<Curve>> panels;
  for (size_t column = kFirstMeasure; column < columns_.size(); ++column) {
    Curve curve = {columns_[column], {}};
    for (size_t row = 0; row < cells_.size(); row += columns_.size())
      curve.points.push_back({cells_[row], cells_[row + column]});
    auto panel = std::ranges::find_if(panels, [&](const auto& curves) {
      return curve.name == "validation " + curves[0].name;
    });
    if (panel == panels.end())
      panel = panels.emplace(curve.name == loss ? panels.begin() : panel);
    panel->push_back(std::move(curve));
  }
  return LineChart(panels, "step");
}

}  // namespace doppio::train
