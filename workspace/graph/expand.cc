// Replacing operators with their definitions in terms of others.

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/rule_call.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

// Whether an output is a new version of a blob among the inputs.
bool OverwritesInput(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.outputs, [&](Value output) {
    return output && std::ranges::any_of(node.inputs, [&](Value input) {
             return input && !graph.names[input.id].empty() &&
                    graph.names[input.id] == graph.names[output.id];
           });
  });
}

// The nodes of the expansion, or none if it declines. The graph's own list of
// nodes is left as it was.
std::optional<std::vector<Node>> ExpansionOf(Graph& graph, const Node& node) {
  const int first_new = graph.num_values();
  const auto first_node = std::ssize(graph.nodes);
  internal::RuleCall call = {graph, node.inputs, node.outputs, node.args};
  Builder builder(call);
  const int outer_origin = std::exchange(graph.origin, node.origin);
  node.kind->expand(node.kind->Create(node.args).get(), builder);
  graph.origin = outer_origin;
  std::vector<Node> parts(std::move_iterator(graph.nodes.begin() + first_node),
                          std::move_iterator(graph.nodes.end()));
  graph.nodes.resize(first_node);
  if (call.results.empty()) return std::nullopt;

  // A blob's old version must be done with when its new one is written, which
  // among several outputs only copies at the end ensure. They cost nothing.
  const bool copies = node.outputs.size() > 1 && OverwritesInput(graph, node);
  Values renamed(graph.num_values() - first_new);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value output = node.outputs[i], result = call.results[i];
    if (!output) continue;
    DOPPIO_ENFORCE(result, "it cannot give the output {}",
                   node.schema().output(i).name);
    if (!copies && result.id >= first_new && !renamed[result.id - first_new]) {
      renamed[result.id - first_new] = output;
    } else {
      parts.push_back(
          {&graph.registry->Get("Copy"), {result}, {output}, {}, node.origin});
    }
  }
  for (Node& part : parts) {
    for (Values* side : {&part.inputs, &part.outputs}) {
      for (Value& value : *side) {
        if (value.id >= first_new && renamed[value.id - first_new])
          value = renamed[value.id - first_new];
      }
    }
  }
  return parts;
}

// It recurses as deep as operators are defined by each other, not as the net.
void AppendExpanded(Graph& graph, Node node,
                    const std::function<bool(const Node&)>& chosen, int depth) {
  std::optional<std::vector<Node>> parts;
  if (node.kind->expand && chosen(node)) {
    try {
      DOPPIO_ENFORCE(depth < 32, "its expansion never ends");
      parts = ExpansionOf(graph, node);
    } catch (Error& error) {
      error.AddContext(graph.Place(node));
      throw;
    }
  }
  if (!parts) return graph.nodes.push_back(std::move(node));
  for (Node& part : *parts)
    AppendExpanded(graph, std::move(part), chosen, depth + 1);
}

}  // namespace

void ExpandNodes(Graph& graph, const std::function<bool(const Node&)>& chosen) {
  std::vector<Node> old = std::exchange(graph.nodes, {});
  graph.nodes.reserve(old.size());
  for (Node& node : old) AppendExpanded(graph, std::move(node), chosen, 0);
}

void ExpandComposites(Graph& graph) {
  ExpandNodes(graph, [](const Node& n) { return n.kind->is_composite(); });
}

}  // namespace doppio
