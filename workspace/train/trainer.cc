#include "doppio/workspace/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/memory_limit.h"
#include "doppio/workspace/train/micro_batches.h"
#include "doppio/workspace/train/non_finite.h"
#include "doppio/workspace/train/optimizer_state.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/picked_rows.h"
#include "doppio/workspace/train/straight_through.h"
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
  check("rows of a micro-batch", options.micro_batch, INFINITY);
  check("limit on memory", options.memory, INFINITY);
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

std::vector<std::string> RunningStatistics(const Graph& graph,
                                           const Workspace& workspace) {
  std::vector<std::string> names = train::StateBlobs(graph);
  std::erase_if(names, [&](const std::string& name) {
    const Blob* blob = workspace.FindBlob(name);
    return !blob || !blob->is_parameter() || !IsFloat(blob->tensor().dtype());
  });
  return names;
}

// Each rank's running statistics have followed its own rows.
void AverageState(train::StepWriter& w, const Workspace& workspace) {
  const std::vector<std::string> names = RunningStatistics(w.graph, workspace);
  Values own;
  for (const std::string& name : names) own.push_back(w.graph.Last(name));
  for (size_t i = 0; const Value mean : w.MeansOfBatch(own))
    w.Store(names[i++], mean);
}

NetDef WithoutOperators(const NetDef& net) {
  NetDef empty;
  if (net.has_device_option())
    *empty.mutable_device_option() = net.device_option();
  return empty;
}

// The tensors that the net reads beside its parameters.
std::vector<std::string> BatchBlobs(const Workspace& workspace,
                                    const NetDef& net) {
  std::vector<std::string> names = BlobsRead(net);
  std::erase_if(names, [&](const std::string& name) {
    const Blob& blob = workspace.GetBlob(name);
    return blob.is_parameter() || !blob.is_tensor() ||
           blob.type().shape.rank() == 0;
  });
  return names;
}

}  // namespace

struct Trainer::State {
  int64_t Count(std::string_view blob) const {
    return static_cast<int64_t>(NumberIn(workspace.Get(blob)));
  }

  NetDef ChooseParameters(const NetDef& model);
  train::StepLayout ChooseLayout(const train::Sharding& sharding);
  std::vector<Part> WriteParts(const train::StepLayout& layout,
                               const train::Sharding& sharding);
  void RunPart(size_t i);
  void RunParts(int64_t step);

  Workspace& workspace;
  TrainingOptions options;
  train::ChosenParameters parameters = {};
  std::vector<Part> parts = {};
  std::vector<Net> nets = {};
  std::unique_ptr<train::UpdateRule> rule = {};
  std::optional<train::MicroBatches> micro_batches = {};
  int64_t rows_in_pass = 0;
  Tensor rate = Tensor::Scalar(0.0);
  Tensor random_state = {};
  bool is_sharded = false;
  std::string own_steps_blob = {};
};

// Returns the net with its loss.
NetDef Trainer::State::ChooseParameters(const NetDef& model) {
  NetWithLoss with_loss = AddLoss(workspace, model, options.loss);
  options.loss = with_loss.loss;
  NetDef net = train::WithStraightThroughRounding(std::move(with_loss.net),
                                                  workspace.registry());
  if (options.net.optimize) {
    std::vector<std::string> outputs = options.net.outputs;
    outputs.push_back(options.loss);
    net = train::WithOnlyPickedRows(workspace, std::move(net), outputs);
  }
  if (is_sharded) net = train::WithRandomNumbersOfThisRank(std::move(net));
  const Graph graph = ToGraph(net, workspace.registry());
  parameters = train::ChooseParameters(graph, workspace, options);
  WidenParameters(workspace, parameters.trained);
  WidenParameters(workspace, train::StateBlobs(graph));
  train::KeepWeightsPlain(graph, options.loss, parameters.trained, net);
  return net;
}

train::StepLayout Trainer::State::ChooseLayout(
    const train::Sharding& sharding) {
  if (options.micro_batch == 0 && options.memory == 0) return {};
  const bool may_split = !is_sharded && options.optimizer != Optimizer::kKfac &&
                         options.optimizer != Optimizer::kLbfgs;
  DOPPIO_ENFORCE(may_split || options.micro_batch == 0,
                 "micro-batches are for SGD, Adam and Adagrad in one process");
  if (options.sharded.empty())
    options.sharded = BatchBlobs(workspace, rule->net());
  DOPPIO_ENFORCE(!options.sharded.empty(), "the net reads no batch");
  const int64_t rows = train::RowsOfBatch(workspace, options.sharded);
  if (options.memory == 0)
    return {options.micro_batch < rows ? options.micro_batch : 0};
  // Smaller passes would change what batch normalisation computes.
  const bool has_statistics =
      !RunningStatistics(ToGraph(rule->net(), workspace.registry()), workspace)
           .empty();
  const train::StepLayout layout =
      train::LayoutWithin(workspace, options, may_split && !has_statistics,
                          [&](const train::StepLayout& tried) {
                            std::vector<NetDef> defs;
                            for (Part& part : WriteParts(tried, sharding))
                              defs.push_back(std::move(part.def));
                            return defs;
                          });
  if (options.on_notice && layout.recomputed > 0) {
    options.on_notice(fmt::format(
        "to fit in {:.4g} MB, a step recomputes {:.0f}% of its activations{}",
        options.memory / 1e6, 100 * layout.recomputed,
        layout.rows > 0 ? fmt::format(", in passes of {} row{}", layout.rows,
                                      layout.rows > 1 ? "s" : "")
                        : ""));
  }
  return layout;
}

std::vector<Trainer::Part> Trainer::State::WriteParts(
    const train::StepLayout& layout, const train::Sharding& sharding) {
  std::vector<Part> written = rule->PartsBefore(sharding);
  const bool is_split = layout.rows > 0;
  train::StepWriter w(workspace,
                      is_split ? WithoutOperators(rule->net()) : rule->net(),
                      sharding);
  std::vector<std::string> outputs = train::StateBlobs(w.graph);
  if (is_split) {
    if (!micro_batches)
      micro_batches.emplace(workspace, rule->net(), parameters.trained,
                            options);
    for (NetDef& round : micro_batches->Rounds(layout.recomputed))
      written.push_back({std::move(round)});
    w.UseSummedGradients();
  } else {
    if (is_sharded) AverageState(w, workspace);
    outputs.push_back(options.loss);
    std::ranges::copy(options.net.outputs, std::back_inserter(outputs));
    w.Op("EnforceFinite", {w.graph.Last(options.loss)}, {{"size", 1}}, 0);
    w.Recompute(layout.recomputed);
  }
  const TensorType counter = {DType::kInt64, {1}};
  const Value step = w.State(kStepBlob, counter),
              own_step = w.State(own_steps_blob, counter);
  rule->WriteUpdate(w);
  w.Store(kStepBlob, w.Op("Iter", {step}));
  w.Store(own_steps_blob, w.Op("Iter", {own_step}));
  written.push_back({w.Finish("step", outputs)});
  std::ranges::move(rule->PartsAfter(sharding), std::back_inserter(written));
  return written;
}

void Trainer::State::RunPart(size_t i) {
  random_state = workspace.Get(kRandomStateBlob);
  try {
    nets[i].Run();
  } catch (Error& error) {
    workspace.Feed(kRandomStateBlob, random_state);
    if (error.code() != ErrorCode::kNotFinite) throw;
    std::string cause =
        train::CauseOfNonFinite(workspace, parts[i].def, options.net);
    if (cause.empty() && is_sharded) cause = "another rank has the cause";
    if (cause.empty()) throw;
    Fail(ErrorCode::kNotFinite, "the loss or its gradient is not finite: {}",
         cause);
  }
}

void Trainer::State::RunParts(int64_t step) {
  if (rows_in_pass > 0) {
    try {
      micro_batches->Run(rows_in_pass, parts.size() - 1,
                         std::bind_front(&State::RunPart, this));
      RunPart(parts.size() - 1);
    } catch (...) {
      micro_batches->RestoreState();
      throw;
    }
    return;
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (train::IsDue(step, parts[i].period)) RunPart(i);
  }
}

Trainer::Trainer(Workspace& workspace, const NetDef& model,
                 const TrainingOptions& given)
    : state_(new State{workspace, given}) {
  State& s = *state_;
  TrainingOptions& options = s.options;
  CheckOptions(options);
  if (!options.learning_rate) options.learning_rate = DefaultRate(options);
  s.is_sharded = !options.sharded.empty() && distributed::World().size > 1;
  if (s.is_sharded) distributed::BroadcastState(workspace);
  if (s.is_sharded && options.net.threads == 0)
    options.net.threads = distributed::ThreadsPerRank();
  workspace.Feed(kRateBlob, Tensor::Scalar(*options.learning_rate));
  if (!workspace.Has(kRandomStateBlob)) workspace.Seed(0);

  const NetDef net = s.ChooseParameters(model);
  const std::string prefix =
      train::ClaimOptimizerState(workspace, s.parameters.trained, options);
  s.own_steps_blob = prefix + train::kOwnSteps;
  s.rule = train::MakeUpdateRule(workspace, net, s.parameters.trained, prefix,
                                 options);
  const train::Sharding sharding =
      s.is_sharded ? train::Sharding(workspace, s.rule->net(), options)
                   : train::Sharding();
  const train::StepLayout layout = s.ChooseLayout(sharding);
  s.rows_in_pass = layout.rows;
  s.parts = s.WriteParts(layout, sharding);
  options.net.outputs.clear();  // Each part lists its own.
  for (const Part& part : s.parts)
    s.nets.emplace_back(workspace, part.def, options.net);
  train::RecordOptions(workspace, prefix, options);
  if (net.op_size() > 1000) TrimHeap();
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

double Trainer::Step(double rate_factor) {
  State& s = *state_;
  *s.rate.data<double>() = *s.options.learning_rate * rate_factor;
  s.workspace.Feed(kRateBlob, s.rate);
  const int64_t step = s.Count(s.own_steps_blob);
  try {
    s.RunParts(step);
  } catch (Error& error) {
    const int64_t of_others = steps() - s.Count(s.own_steps_blob);
    error.AddContext(fmt::format("step {}", of_others + step + 1));
    throw;
  }
  const double loss = NumberIn(s.workspace.Get(s.options.loss));
  s.rule->AfterStep(step);
  return loss;
}

int64_t Trainer::steps() const { return state_->Count(kStepBlob); }

const std::vector<std::string>& Trainer::parameters() const {
  return state_->parameters.trained;
}

const std::vector<std::string>& Trainer::fixed() const {
  return state_->parameters.fixed;
}

const std::vector<Trainer::Part>& Trainer::parts() const {
  return state_->parts;
}

}  // namespace doppio
