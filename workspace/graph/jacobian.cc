// Derivatives that are built from backward passes.

#include <algorithm>
#include <utility>

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/outliner.h"

namespace doppio {

// The backward pass is J' u, which is linear in u. So its own backward pass, by
// u and from the tangents, is J v, whatever u is.
Values DifferentiateForward(Graph& graph, const Values& of, const Values& wrt,
                            const Values& tangents) {
  Values dummies, pulled, along;
  for (const Value y : of) dummies.push_back(graph.Op("FillLike", {y}));
  const Values gradients = Differentiate(graph, of, dummies, wrt);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    pulled.push_back(gradients[i]);
    along.push_back(tangents[i]);
  }
  return Differentiate(graph, pulled, along, dummies);
}

// One Scan has a step for each element of the result. Its body is the backward
// pass from that element alone, and the forward pass stays outside.
Values Jacobians(Graph& graph, Value of, const Values& wrt) {
  const Value seed = graph.NewValue();
  Values gradients = Differentiate(graph, {of}, {seed}, wrt);
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (!gradients[i]) gradients[i] = graph.Op("FillLike", {wrt[i]});
  }
  const Value steps = graph.Op("Range", {graph.Op("Size", {of})});
  const Value numbers = graph.Op("ResizeLike", {steps, of});
  const std::vector<bool> is_inside = Descendants(graph, {seed}, Edges::kAll);

  Outliner outliner(graph);
  Graph& body = outliner.region.graph;
  const Value step = outliner.Inside(steps);
  const Value is_chosen =
      body.Formula("i, step -> i == step", {outliner.Inside(numbers), step});
  outliner.Define(seed, body.Op("CastLike", {is_chosen, outliner.Inside(of)}));
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (std::ranges::any_of(node.inputs,
                            [&](Value v) { return v && is_inside[v.id]; })) {
      outliner.Move(std::move(node));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  for (const Value gradient : gradients)
    outliner.region.outputs.push_back(outliner.Inside(gradient));
  Values jacobians = AppendControlNode(
      graph, {ControlFlow::Kind::kScan, {std::move(outliner.region)}, 0, 1},
      outliner.inputs);
  for (size_t i = 0; i < wrt.size(); ++i) {
    const Value shape = graph.Op(
        "Concat", {graph.Op("Shape", {of}), graph.Op("Shape", {wrt[i]})},
        {{"axis", 0}});
    jacobians[i] = graph.Op("Reshape", {jacobians[i], shape});
  }
  return jacobians;
}

}  // namespace doppio
