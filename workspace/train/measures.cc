#include "doppio/workspace/train/measures.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/train/parameters.h"

namespace doppio::train {

NetOptions WithCount(NetOptions options, const NetWithLoss& objective) {
  if (!objective.count.empty()) options.outputs.push_back(objective.count);
  return options;
}

Means::Means(const std::vector<std::string>& names,
             const NetWithLoss& objective)
    : sums_(2 * names.size()) {
  for (const std::string& name : names) {
    const bool is_counted =
        name == objective.loss || name == objective.accuracy;
    measures_.push_back({name, is_counted ? objective.count : ""});
  }
}

void Means::Add(const Workspace& workspace, int64_t rows) {
  const auto number = [&](const std::string& name) {
    const Tensor value = workspace.Fetch(name);
    DOPPIO_ENFORCE(value.size() == 1,
                   "\"{}\" is {}, but a report needs one number", name,
                   value.shape());
    return *value.Cast(DType::kFloat64).data<double>();
  };
  for (size_t i = 0; const Measure& measure : measures_) {
    const double weight = measure.weight.empty() ? static_cast<double>(rows)
                                                 : number(measure.weight);
    sums_[i++] += weight * number(measure.blob);
    sums_[i++] += weight;
  }
}

void Means::Pool() { distributed::SumOverRanks(sums_); }

void Means::MoveTo(std::vector<double>& row) {
  for (size_t i = 0; i < sums_.size(); i += 2)
    row.push_back(sums_[i + 1] > 0 ? sums_[i] / sums_[i + 1] : 0);
  std::ranges::fill(sums_, 0);
}

Validation::Validation(const Workspace& trained, const NetWithLoss& objective,
                       const FitOptions& options, Batches batches)
    : place_(options.option_name("validation")),
      means_(options.training.net.outputs, objective),
      batches_(std::move(batches)),
      workspace_(&trained),
      net_(workspace_,
           InferenceForm(WithPlainWeights(objective.net), trained.registry()),
           WithCount(options.training.net, objective)) {
  // It would be read from the last training batch.
  for (const std::string& name : options.training.sharded) {
    DOPPIO_ENFORCE(std::ranges::count(batches_.names(), name) > 0,
                   "{} lacks \"{}\", which {} has", place_, name,
                   options.option_name("data"));
  }
}

void Validation::AppendTo(std::vector<double>& row) {
  for (int64_t n = JobRank(); n < batches_.per_epoch(); n += JobSize()) {
    const int64_t rows = batches_.Feed(n, workspace_);
    const distributed::Alone alone;
    InContext(place_, [&] { net_.Run(); });
    means_.Add(workspace_, rows);
  }
  means_.Pool();
  means_.MoveTo(row);
}

}  // namespace doppio::train
