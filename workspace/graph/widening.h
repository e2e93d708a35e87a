#ifndef DOPPIO_WORKSPACE_GRAPH_WIDENING_H_
#define DOPPIO_WORKSPACE_GRAPH_WIDENING_H_

#include <unordered_map>
#include <vector>

#include "doppio/workspace/graph/inference.h"

namespace doppio {

// Puts a Cast before each input of a narrow type that its port does not take as
// it is, or that meets another type there. So no operator needs to know of
// them.
class Widening {
 public:
  // Both must outlive it.
  Widening(Graph& graph, const Inference& inference)
      : graph_(graph), inference_(inference) {}

  // Changes the node's inputs, and returns the nodes that must come before it.
  std::vector<Node> Apply(Node& node);

 private:
  bool MixesTypes(const Node& node) const;  // Among its variadic inputs.
  bool Stays(const Node& node, size_t input, bool mixes_types) const;

  Graph& graph_;
  const Inference& inference_;
  std::unordered_map<int, Value> widened_;  // By the id of the narrow value.
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_WIDENING_H_
