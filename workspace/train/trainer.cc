#include "doppio/workspace/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/kfac/kfac.h"
#include "doppio/workspace/train/first_order.h"
#include "doppio/workspace/train/optimizer_state.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/step_writer.h"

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

bool IsDue(int64_t step, int64_t period) {
  return step < period || step % period == 0;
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

// Replays a net an operator at a time, without changing the workspace, and
// names the first blob that is not finite and leads to a guard.
std::string FirstFault(const Workspace& workspace, const NetDef& net,
                       NetOptions options) {
  // The other ranks may stop sooner.
  const distributed::Alone alone;
  Workspace replay(&workspace);
  options.outputs.clear();
  const Graph graph = ToGraph(net, workspace.registry());
  std::vector<std::string> causes(graph.num_values());
  for (const Node& node : graph.nodes) {
    const auto spoilt = [&](Value value) {
      const Blob* blob =
          value ? replay.FindBlob(graph.names[value.id]) : nullptr;
      if (!blob || !IsFloat(blob->tensor().dtype())) return false;
      const Tensor numbers =
          blob->tensor().To(HostMemory()).Cast(DType::kComplex128);
      return !std::ranges::all_of(
          numbers.values<Complex128>(), [](Complex128 z) {
            return std::isfinite(z.real()) && std::isfinite(z.imag());
          });
    };
    std::string cause;
    for (const Value input : node.inputs) {
      if (!cause.empty() || !input) continue;
      const std::string& name = graph.names[input.id];
      cause = graph.Fed(name) == input && spoilt(input)
                  ? fmt::format("\"{}\" holds NaN or an infinity", name)
                  : causes[input.id];
    }
    if (node.type() == "EnforceFinite" && !cause.empty()) return cause;
    replay.Run(net.op(node.origin), options);
    if (cause.empty())
      cause = graph.Place(node) + " is the first to give NaN or an infinity";
    for (const Value output : node.outputs) {
      if (spoilt(output)) causes[output.id] = cause;
    }
  }
  return "";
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
  std::optional<kfac::Kfac> kfac = {};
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
  constexpr double kDefaultRates[] = {0.01, 0.001, 0.01, 0.1};
  const bool second_order = options.optimizer == Optimizer::kKfac;
  if (second_order && options.kfac.adapt_rate && !options.learning_rate)
    options.learning_rate = 1;
  options.learning_rate = options.learning_rate.value_or(
      kDefaultRates[static_cast<int>(options.optimizer)]);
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

  std::vector<Part>& parts = state_->parts;
  std::optional<kfac::Kfac>& kfac = state_->kfac;
  state_->parameters =
      train::TrainableParameters(ToGraph(net, workspace.registry()), workspace,
                                 options.loss, options.frozen);
  const std::string prefix =
      train::ClaimOptimizerState(workspace, state_->parameters, options);
  state_->own_steps_blob = prefix + train::kOwnSteps;
  if (second_order)
    kfac.emplace(workspace, net, state_->parameters, prefix, options);
  const NetDef& tagged = kfac ? kfac->tagged_net() : net;
  const train::Sharding sharding =
      sharded ? train::Sharding(workspace, tagged, options) : train::Sharding();
  if (kfac) {
    parts.push_back(
        {kfac->StatisticsNet(sharding), options.kfac.statistics_period});
    parts.push_back({kfac->InversesNet(), options.kfac.inverse_period});
  }

  train::StepWriter w(workspace, tagged, sharding);
  std::vector<std::string> outputs = train::StateBlobs(w.graph);
  if (sharded) AverageState(w, outputs, workspace);
  outputs.push_back(options.loss);
  std::ranges::move(std::exchange(options.net.outputs, {}),
                    std::back_inserter(outputs));

  const TensorType counter = {DType::kInt64, {1}};
  const Value step = w.State(kStepBlob, counter),
              own_step = w.State(state_->own_steps_blob, counter);
  w.graph.Op("EnforceFinite", {w.graph.Last(options.loss)}, {{"size", 1}}, 0);
  kfac ? kfac->WriteUpdate(w)
       : train::WriteFirstOrderUpdate(w, state_->parameters, prefix, options);
  w.Store(kStepBlob, w.Op("Iter", {step}));
  w.Store(state_->own_steps_blob, w.Op("Iter", {own_step}));
  parts.push_back({w.Finish("step", outputs)});
  if (kfac && options.kfac.adapt_damping)
    parts.push_back(
        {kfac->DampingNet(sharding), options.kfac.statistics_period});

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
    if (!IsDue(step, s.parts[i].period)) continue;
    s.random_state = s.workspace.Get(kRandomStateBlob);
    try {
      s.nets[i].Run();
    } catch (Error& error) {
      s.workspace.Feed(kRandomStateBlob, s.random_state);
      if (std::string_view(error.what()).find("is not finite") !=
          std::string_view::npos) {
        std::string cause =
            FirstFault(s.workspace, s.parts[i].def, s.options.net);
        if (cause.empty() && s.is_sharded) cause = "another rank has the cause";
        if (!cause.empty())
          error = Error("the loss or its gradient is not finite: " + cause);
      }
      const int64_t of_others = steps() - s.Count(s.own_steps_blob);
      error.AddContext(fmt::format("step {}", of_others + step + 1));
      throw;
    }
  }
  if (s.kfac && IsDue(step, s.options.kfac.inverse_period))
    s.kfac->ReportRaisedDamping();
  return NumberIn(s.workspace.Get(s.options.loss));
}

int64_t Trainer::steps() const { return state_->Count(kStepBlob); }

const std::vector<std::string>& Trainer::parameters() const {
  return state_->parameters;
}

const std::vector<Trainer::Part>& Trainer::parts() const {
  return state_->parts;
}

}  // namespace doppio
