#ifndef DOPPIO_WORKSPACE_GRAPH_OUTLINER_H_
#define DOPPIO_WORKSPACE_GRAPH_OUTLINER_H_

#include <unordered_map>
#include <utility>

#include "doppio/workspace/graph/region.h"

namespace doppio {

// Moves nodes of a graph into a new region. Each value that they use and that
// none of them writes becomes the region's next input.
class Outliner {
 public:
  explicit Outliner(const Graph& graph)
      : region{Graph(*graph.registry, graph.source)} {}

  bool Has(Value value) const { return inside_.contains(value.id); }
  void Define(Value value, Value inside) { inside_[value.id] = inside; }
  Value Inside(Value value) {
    if (!value) return value;
    Value& inside = inside_[value.id];
    if (!inside) {
      inputs.push_back(value);
      region.inputs.push_back(inside = region.graph.NewValue());
    }
    return inside;
  }

  void Move(Node node) {
    for (Value& input : node.inputs) input = Inside(input);
    for (Value& output : node.outputs) {
      if (output) output = inside_[output.id] = region.graph.NewValue();
    }
    region.graph.nodes.push_back(std::move(node));
  }

  // Calls visit(value, inside) for each value that it has met.
  template <class Visit>
  void ForEachValue(const Visit& visit) const {
    for (const auto& [id, inside] : inside_) visit(Value{id}, inside);
  }

  Region region;
  Values inputs;  // The graph's, for which the region's stand.

 private:
  std::unordered_map<int, Value> inside_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_OUTLINER_H_
