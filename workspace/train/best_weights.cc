#include "doppio/workspace/train/best_weights.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/train/settings.h"

namespace doppio::train {
namespace {

// float64: the best value, its step, and the reports since.
constexpr char kBestReportBlob[] = "doppio/best/report";
constexpr char kBestSettingsBlob[] = "doppio/best/settings";
constexpr char kBestWeightsPrefix[] = "doppio/best/weights/";

}  // namespace

BestWeights::BestWeights(Workspace& workspace, const NetDef& net,
                         const FitOptions& options,
                         const std::vector<std::string>& measures,
                         std::vector<std::string> trained)
    : workspace_(workspace), options_(options), weights_(std::move(trained)) {
  ChooseMeasure(measures);
  // Running statistics belong with the weights that they were taken under.
  for (const OperatorDef& op : net.op()) {
    for (const std::string& name : op.output()) {
      if (workspace.Has(name) && workspace.GetBlob(name).is_parameter() &&
          std::ranges::count(weights_, name) == 0)
        weights_.push_back(name);
    }
  }
  const std::vector<std::string> changes = RecordSettings(
      workspace, kBestSettingsBlob,
      {{"the monitored measure", (maximises_ ? "max:" : "min:") + measure_},
       {"the set of weights to keep", Fingerprint(Join(weights_))}});
  if (!changes.empty()) {
    options.training.on_notice(changes[0] + "; the best weights start anew");
    for (const std::string& name : workspace.Names()) {
      if (name.starts_with(kBestWeightsPrefix) || name == kBestReportBlob)
        workspace.MutableBlob(name).Clear();
    }
  }
  if (!workspace.Has(kBestReportBlob)) return;
  const Tensor& earlier = workspace.Get(kBestReportBlob);
  DOPPIO_ENFORCE(earlier.size() == 3, "\"{}\" must have 3 elements",
                 kBestReportBlob);
  value_ = earlier.data<double>()[0];
  step_ = std::llround(earlier.data<double>()[1]);
  reports_since_ = std::llround(earlier.data<double>()[2]);
}

void BestWeights::ChooseMeasure(const std::vector<std::string>& measures) {
  const std::string& given = options_.monitor;
  const bool is_directed =
      given.starts_with("max:") || given.starts_with("min:");
  measure_ = given.empty() ? measures[0] : given.substr(is_directed ? 4 : 0);
  maximises_ =
      is_directed ? given.starts_with("max:") : measure_.ends_with("accuracy");
  DOPPIO_ENFORCE(std::ranges::count(measures, measure_) > 0,
                 ErrorCode::kNotFound, "{} must be one of {}, got \"{}\"{}",
                 options_.option_name("monitor"), Join(measures), measure_,
                 Suggestion(measure_, measures));
  if (std::ranges::count(measures, "validation " + measure_) > 0)
    measure_ = "validation " + measure_;
}

void BestWeights::Judge(const FitReport& report) {
  double value = NAN;
  for (const auto& [name, number] : report.measures) {
    if (name == measure_) value = number;
  }
  ++reports_since_;
  if (std::isfinite(value) &&
      (step_ == 0 || (maximises_ ? value > value_ : value < value_))) {
    value_ = value;
    step_ = report.step;
    reports_since_ = 0;
    for (const std::string& name : weights_)
      workspace_.Feed(kBestWeightsPrefix + name, workspace_.Fetch(name));
  }
  workspace_.Feed(
      kBestReportBlob,
      Tensor::Of<double>({3}, {value_, static_cast<double>(step_),
                               static_cast<double>(reports_since_)}));
}

std::string BestWeights::Verdict(bool has_steps_left) const {
  const std::string reason =
      has_steps_left && is_out_of_patience()
          ? fmt::format("Stopping early, since {} has not improved in {} {}. ",
                        measure_, reports_since_,
                        reports_since_ == 1 ? "report" : "reports")
          : "";
  if (step_ == 0) return reason + "Keeping the last weights.";
  return fmt::format("{}Keeping the weights of step {}, with {} {:.4g}.",
                     reason, step_, measure_, value_);
}

void BestWeights::Restore() const {
  if (step_ == 0) return;
  for (const std::string& name : weights_)
    workspace_.FeedParameter(name, workspace_.Fetch(kBestWeightsPrefix + name));
}

}  // namespace doppio::train
