#include "doppio/workspace/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/train/non_finite.h"
#include "doppio/workspace/train/optimizer_state.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/update_rule.h"

namespace doppio {
namespace {

using train::kRateBlob;
using train::kStepBlob;

double NumberIn(const Tensor& tensor) {
  alignas(Complex128) char element[sizeof(Complex128)];
  CopyBytes(tensor.memory(), tensor.raw(), HostMemory(), element,
            SizeOf(tensor.dtype()));
  double number = 0;
  CastElements(tensor.dtype(), element, DType::kFloat64, &number, 1);
  return number;
}

double DefaultRate(const TrainingOptions& options) {
  switch (options.optimizer) {
    case Optimizer::kAdam:
      return 0.001;
    case Optimizer::kKfac:
      return options.kfac.adapt_rate ? 1 : 0.1;
    case Optimizer::kLbfgs:
      return 1;
    case Optimizer::kSgd:
    case Optimizer::kAdagrad:
      break;
  }
  return 0.01;
}

void CheckOptions(const TrainingOptions& options) {
  const auto check = [](std::string_view name, double value, double limit) {
    DOPPIO_ENFORCE(value >= 0 && value < limit,
                   "the {} must be in [0, {}), got {}", name, limit, value);
  };
  check("learning rate", options.learning_rate.value_or(0), INFINITY);
  check("momentum", options.momentum.value_or(0), 1);
  check("weight decay", options.weight_decay, INFINITY);
  check("length for clipping", options.clip, INFINITY);
  DOPPIO_ENFORCE(options.optimizer != Optimizer::kAdagrad || !options.momentum,
                 "Adagrad has no momentum");
}

// A small step would be lost in rounding a narrow float.
void WidenParameters(Workspace& workspace,
                     const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const Blob* blob = workspace.FindBlob(name);
    if (!blob || !blob->is_parameter()) continue;
    const DType dtype = blob->tensor().dtype();
    if (IsNarrow(dtype))
      workspace.FeedParameter(name, workspace.Fetch(name).Cast(Widened(dtype)));
  }
}

// Each rank's running statistics have followed its own rows.
void AverageState(train::StepWriter& w, std::vector<std::string> names,
                  const Workspace& workspace) {
  std::erase_if(names, [&](const std::string& name) {
    const Blob* blob = workspace.FindBlob(name);
    return !blob || !blob->is_parameter() || !IsFloat(blob->tensor().dtype());
  });
  Values own;
  for (const std::string& name : names) own.push_back(w.graph.Last(name));
  for (size_t i = 0; const Value mean : w.MeansOfBatch(own))
    w.Store(names[i++], mean);
}

}  // namespace

struct Trainer::State {
  Workspace& workspace;
  TrainingOptions options;
  std::vector<std::string> parameters = {};
  std::vector<Part> parts = {};
  std::vector<Net> nets = {};
  std::unique_ptr<train::UpdateRule> rule = {};
  Tensor rate = Tensor::Scalar(0.0);
  Tensor random_state = {};
  bool is_sharded = false;
  std::string own_steps_blob = {};

  int64_t Count(std::string_view blob) const {
    return static_cast<int64_t>(NumberIn(workspace.Get(blob)));
  }
};

Trainer::Trainer(Workspace& workspace, const NetDef& model,
                 const TrainingOptions& given)
    : state_(new State{workspace, given}) {
  TrainingOptions& options = state_->options;
  CheckOptions(options);
  if (!options.learning_rate) options.learning_rate = DefaultRate(options);
  const bool sharded =
      !options.sharded.empty() && distributed::World().size > 1;
  if (sharded) distributed::BroadcastState(workspace);
  const NetDef net =
      sharded ? train::WithRandomNumbersOfThisRank(model) : model;
  if (sharded && options.net.threads == 0)
    options.net.threads = distributed::ThreadsPerRank();
  state_->is_sharded = sharded;
  workspace.Feed(kRateBlob, Tensor::Scalar(*options.learning_rate));
  if (!workspace.Has(kRandomStateBlob)) workspace.Seed(0);

  {
    const Graph graph = ToGraph(net, workspace.registry());
    state_->parameters = train::TrainableParameters(
        graph, workspace, options.loss, options.frozen);
    WidenParameters(workspace, state_->parameters);
    WidenParameters(workspace, train::StateBlobs(graph));
  }
  const std::string prefix =
      train::ClaimOptimizerState(workspace, state_->parameters, options);
  state_->own_steps_blob = prefix + train::kOwnSteps;
  state_->rule = train::MakeUpdateRule(workspace, net, state_->parameters,
                                       prefix, options);
  const train::UpdateRule& rule = *state_->rule;
  const train::Sharding sharding =
      sharded ? train::Sharding(workspace, rule.net(), options)
              : train::Sharding();
  std::vector<Part>& parts = state_->parts;
  parts = rule.PartsBefore(sharding);

  train::StepWriter w(workspace, rule.net(), sharding);
  std::vector<std::string> outputs = train::StateBlobs(w.graph);
  if (sharded) AverageState(w, outputs, workspace);
  outputs.push_back(options.loss);
  std::ranges::move(std::exchange(options.net.outputs, {}),
                    std::back_inserter(outputs));

  const TensorType counter = {DType::kInt64, {1}};
  const Value step = w.State(kStepBlob, counter),
              own_step = w.State(state_->own_steps_blob, counter);
  w.Op("EnforceFinite", {w.graph.Last(options.loss)}, {{"size", 1}}, 0);
  rule.WriteUpdate(w);
  w.Store(kStepBlob, w.Op("Iter", {step}));
  w.Store(state_->own_steps_blob, w.Op("Iter", {own_step}));
  parts.push_back({w.Finish("step", outputs)});
  std::ranges::move(rule.PartsAfter(sharding), std::back_inserter(parts));

  for (const Part& part : parts)
    state_->nets.emplace_back(workspace, part.def, options.net);
  train::RecordOptions(workspace, prefix, options);
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

double Trainer::Step(double rate_factor) {
  State& s = *state_;
  *s.rate.data<double>() = *s.options.learning_rate * rate_factor;
  s.workspace.Feed(kRateBlob, s.rate);
  const int64_t step = s.Count(s.own_steps_blob);
  for (size_t i = 0; i < s.parts.size(); ++i) {
    if (!train::IsDue(step, s.parts[i].period)) continue;
    s.random_state = s.workspace.Get(kRandomStateBlob);
    try {
      s.nets[i].Run();
    } catch (Error& error) {
      s.workspace.Feed(kRandomStateBlob, s.random_state);
      if (error.code() == ErrorCode::kNotFinite) {
        std::string cause =
            train::CauseOfNonFinite(s.workspace, s.parts[i].def, s.options.net);
        if (cause.empty() && s.is_sharded) cause = "another rank has the cause";
        if (!cause.empty()) {
          error = Error("the loss or its gradient is not finite: " + cause,
                        ErrorCode::kNotFinite);
        }
      }
      const int64_t of_others = steps() - s.Count(s.own_steps_blob);
      error.AddContext(fmt::format("step {}", of_others + step + 1));
      throw;
    }
  }
  const double loss = NumberIn(s.workspace.Get(s.options.loss));
  s.rule->AfterStep(step);
  return loss;
}

int64_t Trainer::steps() const { return state_->Count(kStepBlob); }

const std::vector<std::string>& Trainer::parameters() const {
  return state_->parameters;
}

const std::vector<Trainer::Part>& Trainer::parts() const {
  return state_->parts;
}

}  // namespace doppio
