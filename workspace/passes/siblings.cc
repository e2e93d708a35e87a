// The projections to queries, keys and values are such siblings, and so are the
// two halves of a gated layer. Their weights stay where they are.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

constexpr size_t kMostSiblings = 4;
// Siblings further apart than this would hold their results for too long.
constexpr int kFurthestSibling = 12;

// The node as a FusedDense over the last axis with constant parameters.
std::optional<Node> AsSibling(const Rewriter& graph, int n) {
  if (!graph.Computes(n) || !graph.IsOnCpu(n)) return std::nullopt;
  std::optional<Node> layer = graph.Apply(graph.node(n).schema().fused_form, n);
  if (!layer) layer = graph.node(n);
  if (layer->type() != "FusedDense") return std::nullopt;
  layer->inputs.resize(4);
  const Values& in = layer->inputs;
  const int64_t axis = layer->Int("axis");
  const bool fits = (axis == -1 || axis == graph.pattern(in[0]).rank - 1) &&
                    graph.pattern(in[1]).rank == 2 &&
                    layer->Int("axis_w") == 1 &&
                    graph.pattern(in[1]).is_constant &&
                    (!in[2] || graph.pattern(in[2]).is_constant) && !in[3];
  return fits ? layer : std::nullopt;
}

std::string ActivationText(const Node& layer) {
  const std::string_view name = layer.Text("activation");
  return name == "none" ? std::string(layer.Text("activation_formula"))
                        : fmt::format("x -> {}(x)", name);
}

}  // namespace

void MergeSiblings(Rewriter& graph) {
  const OperatorKind* const kind =
      graph.graph().registry->Find("SiblingLayers");
  graph.ForEachNode([&](int first) {
    const std::optional<Node> eldest = AsSibling(graph, first);
    if (!eldest) return;
    Node merged = {kind, {eldest->inputs[0]}, {}, {}, eldest->origin};
    std::vector<int> members;
    std::vector<int64_t> transposed;
    std::vector<std::string> activations;
    const int end = std::min(graph.num_nodes(), first + kFurthestSibling);
    for (int n = first; n < end && members.size() < kMostSiblings; ++n) {
      const Node& node = graph.node(n);
      if (node.inputs.empty() || node.outputs.size() != 1 ||
          node.inputs[0] != merged.inputs[0] || !node.outputs[0] ||
          graph.uses().producer(node.outputs[0]) != n)
        continue;
      const std::optional<Node> layer = AsSibling(graph, n);
      // A constant may still have a node, such as a Cast, which must move up.
      const auto comes_later = [&](Value v) {
        return v && graph.uses().producer(v) > first &&
               graph.uses().producer(v) < graph.num_nodes();
      };
      const auto must_wait = [&](Value v) {
        const int source = v ? graph.uses().producer(v) : -1;
        return source >= graph.num_nodes() ||
               (comes_later(v) &&
                std::ranges::any_of(graph.node(source).inputs, [&](Value u) {
                  return u && graph.uses().producer(u) > first;
                }));
      };
      if (!layer || must_wait(layer->inputs[1]) ||
          must_wait(layer->inputs[2]) || !graph.OnSameDevice(first, n))
        continue;
      for (const Value v : {layer->inputs[1], layer->inputs[2]}) {
        if (!comes_later(v)) continue;
        const int source = graph.uses().producer(v);
        graph.Erase(source);
        graph.Add(Node(graph.node(source)));
      }
      members.push_back(n);
      merged.inputs.insert(merged.inputs.end(),
                           {layer->inputs[1], layer->inputs[2]});
      merged.outputs.push_back(layer->outputs[0]);
      transposed.push_back(layer->Int("transposed"));
      activations.push_back(ActivationText(*layer));
    }
    if (members.size() < 2) return;
    merged.args = {{"transposed", transposed}, {"activations", activations}};
    for (const int n : members) {
      if (n != first) graph.LogFusion(n, first);
      graph.Erase(n);
    }
    graph.Add(std::move(merged));
  });
}

}  // namespace doppio::passes
