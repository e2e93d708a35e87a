#include "doppio/workspace/train/straight_through.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "doppio/workspace/graph/analysis.h"

namespace doppio::train {

NetDef WithStraightThroughRounding(NetDef net, const Registry& registry) {
  if (std::ranges::count(net.op(), "QuantizeLinear", &OperatorDef::type) == 0)
    return net;
  Graph graph = ToGraph(net, registry);
  const std::vector<int> producers = Producers(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const auto made_by = [&](Value x, std::string_view type) {
    const int n = producers[x.id];
    return n >= 0 && nodes[n].type() == type ? &nodes[n] : nullptr;
  };
  for (const Node& node : nodes) {
    graph.nodes.push_back(node);
    if (node.type() != "DequantizeLinear") continue;
    const Node* const cast = made_by(node.inputs[0], "Cast");
    const Node* const rounding =
        made_by(cast ? cast->inputs[0] : node.inputs[0], "QuantizeLinear");
    // Only one scale for the whole tensor is sure to broadcast.
    if (!rounding || !made_by(node.inputs[1], "ConstantFill")) continue;
    const Value rounded = graph.nodes.back().outputs[0] = graph.NewValue();
    graph.origin = node.origin;
    const Value x = rounding->inputs[0];
    graph.Formula(
        "x, held, q, step -> abs(q - held) <= 0.501 * step ? q + (x - held) : "
        "q",
        {x, graph.Op("StopGradient", {x}), graph.Op("StopGradient", {rounded}),
         node.inputs[1]});
    graph.nodes.back().outputs[0] = node.outputs[0];
  }
  return ToNetDef(graph);
}

}  // namespace doppio::train
