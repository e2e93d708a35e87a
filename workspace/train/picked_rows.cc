#include "doppio/workspace/train/picked_rows.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/net_shapes.h"
#include "doppio/workspace/train/parameters.h"

namespace doppio::train {
namespace {

// The index of a Gather along a later axis, if it is the constant 0 or -1.
// Those two are right also for an operand that broadcasts along that axis.
std::optional<int64_t> PickedEnd(const Graph& graph,
                                 const std::vector<int>& producers,
                                 const Node& node) {
  if (node.type() != "Gather" || node.Int("axis") < 1 ||
      node.Int("match_outer") != 0 || producers[node.inputs[1].id] < 0)
    return std::nullopt;
  const Node& fill = graph.nodes[producers[node.inputs[1].id]];
  const Argument* const value = fill.args.Find("value");
  if (fill.type() != "ConstantFill" || fill.inputs.size() > 1 || !value ||
      value->ints().size() != 1)
    return std::nullopt;
  const int64_t index = value->ints()[0];
  return index == 0 || index == -1 ? std::optional(index) : std::nullopt;
}

bool IsElementwise(const Node& node, const Registry& registry) {
  Graph alone(registry);
  Node copy = {.kind = node.kind, .args = node.args};
  for (const Value x : node.inputs)
    copy.inputs.push_back(x ? alone.NewValue() : x);
  copy.outputs = {alone.NewValue()};
  alone.nodes = {copy};
  ExpandComposites(alone);
  return alone.nodes.size() == 1 && alone.nodes[0].type() == "Formula";
}

class RowPicker {
 public:
  RowPicker(inspect::NetShapes& shapes, const Values& results)
      : graph_(shapes.graph),
        types_(shapes.types),
        is_live_(LiveValues(graph_, results, Edges::kElements)),
        num_reads_(graph_.num_values()) {
    for (const Value result : results) ++num_reads_[result.id];
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.inputs.size() && IsLive(node); ++i) {
        if (node.Reads(i)) ++num_reads_[node.inputs[i].id];
      }
    }
  }

  // Returns whether it has changed the graph.
  bool Pick(int gather, int64_t index) {
    const Value picked = graph_.nodes[gather].inputs[0];
    const int axis =
        static_cast<int>(graph_.nodes[gather].Int("axis")) - RankOf(picked);
    if (RankOf(picked) < 0 || axis > -2 || !IsLive(graph_.nodes[gather]))
      return false;
    std::map<int, int> reads = {{picked.id, 1}};  // By the chosen nodes.
    std::vector<Node> chosen;
    for (int n = gather; n-- > 0;) {
      const Node& node = graph_.nodes[n];
      if (node.outputs.size() != 1 || !reads.contains(node.outputs[0].id) ||
          reads[node.outputs[0].id] != num_reads_[node.outputs[0].id])
        continue;
      const size_t count = OperandsWithRows(node);
      if (count == 0 || RankOf(node.outputs[0]) < -axis) continue;
      for (size_t i = 0; i < count; ++i) ++reads[node.inputs[i].id];
      chosen.push_back(node);
    }
    if (std::ranges::none_of(chosen, IsProduct)) return false;

    std::vector<Node> rest(graph_.nodes.begin() + gather, graph_.nodes.end());
    graph_.nodes.resize(gather);
    graph_.origin = rest[0].origin;
    const Value indices = graph_.Op("GivenTensorInt64Fill", {},
                                    {{"shape", {1}}, {"values", {index}}});
    std::map<int, Value> rows;
    for (auto node = chosen.rbegin(); node != chosen.rend(); ++node) {
      for (size_t i = OperandsWithRows(*node); i-- > 0;) {
        Value& x = node->inputs[i];
        if (RankOf(x) < -axis) continue;
        if (!rows.contains(x.id)) rows[x.id] = Row(x, axis, indices);
        x = rows[x.id];
      }
      const Value row = graph_.NewValue();
      rows[std::exchange(node->outputs[0], row).id] = row;
      graph_.nodes.push_back(*node);
    }
    rest[0].inputs[0] = rows.at(picked.id);
    graph_.nodes.insert(graph_.nodes.end(), rest.begin(), rest.end());
    return true;
  }

 private:
  static bool IsProduct(const Node& node) {
    return node.type() == "Dense" ||
           (node.type() == "QuantizedFC" && node.inputs.size() <= 5);
  }

  bool IsLive(const Node& node) const {
    return node.has_effects() ||
           std::ranges::any_of(node.outputs,
                               [&](Value y) { return y && is_live_[y.id]; });
  }

  // -1 if it is unknown.
  int RankOf(Value x) const {
    const bool is_known = x && x.id < std::ssize(types_) && types_[x.id];
    return is_known ? types_[x.id]->shape.rank() : -1;
  }

  // How many of its first inputs have rows like its output's, or 0 unless each
  // row of that depends on the same row of those alone.
  size_t OperandsWithRows(const Node& node) const {
    if (node.inputs.empty() || RankOf(node.inputs[0]) < 0) return 0;
    const auto is_last = [&](const Argument* axes) {
      return axes && axes->ints().size() == 1 &&
             (axes->ints()[0] == -1 ||
              axes->ints()[0] == RankOf(node.inputs[0]) - 1);
    };
    if (IsProduct(node)) return 1;
    if (node.type() == "LayerNorm") return is_last(node.FindArg("axis"));
    if (node.type() == "ReduceMean")
      return is_last(node.FindArg("axes")) && node.Int("keepdims") != 0;
    const bool are_known = std::ranges::all_of(
        node.inputs, [&](Value x) { return RankOf(x) >= 0; });
    return are_known && node.is_pure() && !node.control &&
                   IsElementwise(node, *graph_.registry)
               ? node.inputs.size()
               : 0;
  }

  // The rewrite holds for these ranks alone, so the net refuses others.
  Value Row(Value x, int axis, Value indices) {
    const std::vector<int64_t> open(RankOf(x), -1);
    return graph_.Op(
        "Gather", {graph_.Op("EnsureShape", {x}, {{"shape", open}}), indices},
        {{"axis", RankOf(x) + axis}, {"wrap_indices", 1}});
  }

  Graph& graph_;
  const std::vector<std::optional<TensorType>>& types_;
  const std::vector<bool> is_live_;
  std::vector<int> num_reads_;  // By value.
};

}  // namespace

NetDef WithOnlyPickedRows(const Workspace& workspace, NetDef net,
                          const std::vector<std::string>& outputs) {
  const Graph graph = ToGraph(net, workspace.registry());
  const std::vector<int> producers = Producers(graph);
  // Only the last one ends an encoder.
  int n = static_cast<int>(graph.nodes.size());
  std::optional<int64_t> index;
  while (!index && n-- > 0) index = PickedEnd(graph, producers, graph.nodes[n]);
  if (!index) return net;
  std::optional<inspect::NetShapes> shapes = inspect::TryShapes(net, workspace);
  if (!shapes) return net;
  Values results;
  for (const auto& names : {outputs, StateBlobs(graph)}) {
    for (const std::string& name : names) {
      if (graph.Last(name)) results.push_back(graph.Last(name));
    }
  }
  if (!RowPicker(*shapes, results).Pick(n, *index)) return net;
  return ToNetDef(shapes->graph);
}

}  // namespace doppio::train
