#include "doppio/workspace/train/measures.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/inference_form.h"

namespace doppio::train {

Means::Means(std::vector<std::string> names)
    : names_(std::move(names)), sums_(names_.size() + 1) {}

void Means::Add(const Workspace& workspace, int64_t rows) {
  for (size_t i = 0; i < names_.size(); ++i) {
    const Tensor value = workspace.Fetch(names_[i]);
    DOPPIO_ENFORCE(value.size() == 1,
                   "\"{}\" is {}, but a report needs one number", names_[i],
                   value.shape());
    sums_[i] += rows * *value.Cast(DType::kFloat64).data<double>();
  }
  sums_.back() += rows;
}

void Means::Pool() { distributed::SumOverRanks(sums_); }

void Means::MoveTo(std::vector<double>& row) {
  for (size_t i = 0; i < names_.size(); ++i)
    row.push_back(sums_[i] / sums_.back());
  std::ranges::fill(sums_, 0);
}

Validation::Validation(const Workspace& trained, const NetDef& def,
                       const FitOptions& options, Batches batches)
    : place_(options.option_name("validation")),
      means_(options.training.net.outputs),
      batches_(std::move(batches)),
      workspace_(&trained),
      net_(workspace_, InferenceForm(def, trained.registry()),
           options.training.net) {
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
