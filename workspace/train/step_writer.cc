#include "doppio/workspace/train/step_writer.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/recompute.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/shard.h"

namespace doppio::train {
namespace {

// Moves each EnforceFinite up to the node that writes what it reads.
void CheckWhileInCache(Graph& graph) {
  const std::vector<int> producers = Producers(graph);
  std::vector<std::pair<int, int>> order;  // A place, and the node's index.
  for (int n = 0; const Node& node : graph.nodes) {
    const bool moves = node.type() == "EnforceFinite" && node.origin < 0 &&
                       producers[node.inputs[0].id] >= 0;
    order.emplace_back(moves ? producers[node.inputs[0].id] : n, n);
    ++n;
  }
  std::ranges::sort(order);
  std::vector<Node> nodes;
  for (const auto& [place, n] : order)
    nodes.push_back(std::move(graph.nodes[n]));
  graph.nodes = std::move(nodes);
}

}  // namespace

StepWriter::StepWriter(Workspace& workspace, const NetDef& model,
                       const Sharding& sharding)
    : graph(ToGraph(model, workspace.registry())),
      workspace_(workspace),
      is_sharded_(sharding) {
  sharding.ShareTotals(graph);
}

Value StepWriter::State(const std::string& name, const TensorType& type) {
  if (!workspace_.Has(name))
    workspace_.Feed(name, Tensor::Zeros(type.dtype, type.shape));
  DOPPIO_ENFORCE(TypeOf(name) == type,
                 "the optimizer's blob \"{}\" must be {}, got {}", name,
                 type.ToString(), TypeOf(name).ToString());
  return graph.Read(name);
}

Value StepWriter::State(const std::string& name, Tensor initial) {
  const TensorType type = initial.type();
  if (!workspace_.Has(name)) workspace_.Feed(name, std::move(initial));
  return State(name, type);
}

void StepWriter::Store(const std::string& name, Value value) {
  if (!graph.names[value.id].empty()) value = Op("Copy", {value});
  graph.names[value.id] = name;
  graph.last[name] = value;
  stored_.push_back(name);
}

Values StepWriter::Gradients(Value loss,
                             const std::vector<std::string>& parameters,
                             Value seed) {
  Values variables;
  for (const std::string& name : parameters) {
    variables.push_back(uses_sums_
                            ? Op("Copy", {graph.Read(SummedGradientBlob(name))})
                            : graph.Fed(name));
  }
  if (uses_sums_) return variables;
  size_t num_forward = 0;
  Values gradients =
      Differentiate(graph, {loss}, {seed}, variables, &num_forward);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = Op("FillLike", {variables[i]});
  }
  if (recomputed_ > 0) {
    Graph forward = graph;
    forward.nodes.resize(num_forward);
    std::vector<int64_t> sizes;
    for (const Shape& shape : ShapesOf(std::move(forward), workspace_))
      sizes.push_back(shape.size());
    RecomputeActivations(graph, num_forward, gradients, sizes, recomputed_);
  }
  return gradients;
}

void StepWriter::Clip(Values& gradients, double limit) {
  Values squares;
  for (const Value g : gradients)
    squares.push_back(As(Op("SumSqrElements", {g}), DType::kFloat64));
  const Value factor =
      Formula(fmt::format("square -> min(1, {} / sqrt(square))", limit),
              {Op("Sum", squares)});
  for (Value& g : gradients) g = Op("Mul", {g, Op("CastLike", {factor, g})});
}

Value StepWriter::Decayed(const std::string& parameter, double decay) {
  const Value value = graph.Read(parameter);
  if (decay == 0) return value;
  return Formula(fmt::format("p, rate -> p * (1 - {} * rate)", decay),
                 {value, Op("CastLike", {graph.Read(kRateBlob), value})});
}

Values StepWriter::Allreduce(Value weight, Values tensors) {
  const int count = static_cast<int>(tensors.size());
  if (count == 0) return {};
  tensors.insert(tensors.begin(), weight);
  return Op("WeightedAllreduce", tensors, {}, count);
}

Values StepWriter::MeansOfBatch(const Values& means) {
  return is_sharded_ ? Allreduce(graph.Read(kShardWeightBlob), means) : means;
}

Values StepWriter::SumsOfBatch(const Values& sums) {
  if (!is_sharded_) return sums;
  return Allreduce(
      Formula("w -> w > 0 ? 1 : 0", {graph.Read(kShardWeightBlob)}), sums);
}

Value StepWriter::CountOfBatch(Value count) {
  if (!is_sharded_) return count;
  return Formula("n, scale -> round(n * scale)",
                 {count, graph.Read(kShardScaleBlob)});
}

Value StepWriter::NoiseOfBatch(std::string_view type, Value like) {
  if (!is_sharded_) return Op(type, {like});
  // The first axis of `like` may be several times the rows.
  const Value rows = graph.Read(kShardRowsBlob);
  const Value rest =
      Op("GivenTensorInt64Fill", {}, {{"shape", {1}}, {"values", {-1}}});
  const Value by_row =
      Op("Reshape",
         {like, Op("Concat", {Op("Shape", {rows}), rest}, {{"axis", 0}})});
  const Value batch = Op("Gather", {by_row, graph.Read(kBatchZerosBlob)});
  return Op("ResizeLike", {Op("Gather", {Op(type, {batch}), rows}), like});
}

NetDef StepWriter::Finish(std::string_view name,
                          const std::vector<std::string>& outputs) {
  stored_.insert(stored_.begin(), outputs.begin(), outputs.end());
  Values kept;
  for (const std::string& blob : stored_) kept.push_back(graph.Read(blob));
  RemoveDeadNodes(graph, kept);
  CheckWhileInCache(graph);
  NetDef net = ToNetDef(graph);
  if (net.name().empty()) net.set_name(std::string(name));
  net.clear_external_input();
  net.mutable_external_output()->Assign(stored_.begin(), stored_.end());
  return net;
}

}  // namespace doppio::train
