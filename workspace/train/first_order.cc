#include "doppio/workspace/train/first_order.h"

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/optimizer_state.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// That of a table may be just the rows that the batch used.
struct Gradient {
  Value values, rows;
};

// Whether it spreads values over the first axis of a table, and no other.
bool FillsRows(const Node& node) {
  return node.type() == "SparseToDense" && node.Int("axis") == 0 &&
         node.inputs.size() < 4;
}

// All ranks' rows, so that the others of the table stay as they are.
Gradient RowsOfBatch(StepWriter& w, Gradient own) {
  if (!w.is_sharded()) return own;
  const Value world = w.Op("CreateCommonWorld", {});
  const Value weight =
      w.Op("CastLike", {w.graph.Read(kShardWeightBlob), own.values});
  return {w.Op("Allgather", {world, w.Op("Mul", {own.values, weight})}),
          w.Op("Allgather", {world, own.rows})};
}

std::vector<Gradient> GradientsOf(StepWriter& w,
                                  const std::vector<std::string>& parameters,
                                  const TrainingOptions& options) {
  const Values own = w.Gradients(w.graph.Last(options.loss), parameters);
  const std::vector<int> producers = Producers(w.graph);
  // Weight decay and the gradient's length concern all rows.
  const bool may_be_sparse = options.optimizer != Optimizer::kSgd &&
                             options.weight_decay == 0 && options.clip == 0;
  std::vector<Gradient> gradients;
  Values dense;
  for (const Value gradient : own) {
    const Node& node = w.graph.nodes[producers[gradient.id]];
    if (may_be_sparse && FillsRows(node)) {
      gradients.push_back(RowsOfBatch(w, {node.inputs[1], node.inputs[0]}));
    } else {
      gradients.emplace_back();
      dense.push_back(gradient);
    }
  }
  dense = w.MeansOfBatch(dense);
  if (options.clip > 0) w.Clip(dense, options.clip);
  for (size_t next = 0; Gradient & gradient : gradients) {
    if (!gradient.rows) gradient.values = dense[next++];
  }
  return gradients;
}

void Update(StepWriter& w, const std::string& name, Gradient gradient,
            const std::string& prefix, const TrainingOptions& options) {
  const TensorType type = w.TypeOf(name);
  DOPPIO_ENFORCE(
      !IsComplex(type.dtype) ||
          (options.optimizer == Optimizer::kSgd && !options.momentum),
      "the complex parameter \"{}\" can be trained by plain SGD alone", name);
  const Value rate = w.As(w.graph.Read(kRateBlob), type.dtype);
  const Value parameter = w.Decayed(name, options.weight_decay);
  if (options.optimizer == Optimizer::kSgd) {
    Value direction = gradient.values;
    if (options.momentum.value_or(0) != 0) {
      const std::string velocity = prefix + "velocity/" + name;
      direction =
          w.Formula(fmt::format("v, g -> flush({} * v + g)", *options.momentum),
                    {w.State(velocity, type), direction});
      w.Store(velocity, direction);
    }
    return w.Store(name, w.Formula("p, rate, d -> p + -rate * d",
                                   {parameter, rate, direction}));
  }

  const bool adam = options.optimizer == Optimizer::kAdam;
  std::vector<std::string> blobs = {name, prefix + "squares/" + name};
  if (adam) blobs = {name, prefix + "mean/" + name, prefix + "square/" + name};
  Values inputs = {parameter};
  for (size_t i = 1; i < blobs.size(); ++i)
    inputs.push_back(w.State(blobs[i], type));
  if (gradient.rows) inputs.push_back(gradient.rows);
  inputs.insert(inputs.end(), {gradient.values, w.Op("Negative", {rate})});
  Arguments args = {{"epsilon", 1e-8}};
  if (gradient.rows) args.Set({"sum_repeats", 1});
  if (adam) {
    inputs.push_back(w.graph.Read(prefix + kOwnSteps));
    args.Set({"beta1", options.momentum.value_or(0.9)});
  }
  const Values next = w.Op(fmt::format("{}{}", gradient.rows ? "Sparse" : "",
                                       adam ? "Adam" : "Adagrad"),
                           inputs, args, static_cast<int>(blobs.size()));
  for (size_t i = 0; i < blobs.size(); ++i) w.Store(blobs[i], next[i]);
}

}  // namespace

void FirstOrderRule::WriteUpdate(StepWriter& w) const {
  const std::vector<Gradient> gradients = GradientsOf(w, parameters_, options_);
  for (const Gradient& gradient : gradients)
    w.Op("EnforceFinite", {gradient.values}, {}, 0);
  for (size_t i = 0; i < parameters_.size(); ++i)
    Update(w, parameters_[i], gradients[i], prefix_, options_);
}

}  // namespace doppio::train
