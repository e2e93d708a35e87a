#include "doppio/workspace/train/parameters.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::train {

std::vector<std::string> TrainableParameters(
    const Graph& graph, const Workspace& workspace, const std::string& loss,
    const std::vector<std::string>& frozen) {
  DOPPIO_ENFORCE(graph.Last(loss),
                 "the net has no blob \"{}\" to be the loss{}", loss,
                 Suggestion(loss, graph.names));
  std::vector<bool> matters(graph.num_values()), fixed(graph.num_values());
  for (const std::string& name : frozen) {
    DOPPIO_ENFORCE(graph.Fed(name),
                   "the net has no parameter \"{}\" to freeze{}", name,
                   Suggestion(name, workspace.Names()));
    fixed[graph.Fed(name).id] = true;
  }
  matters[graph.Last(loss).id] = true;
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    const Schema& schema = node.kind->schema;
    bool flows = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      flows |= node.outputs[i] && matters[node.outputs[i].id] &&
               !schema.output(i).Is(kNoGradient);
    }
    for (size_t i = 0; flows && i < node.inputs.size(); ++i) {
      const Port& port = schema.input(i);
      if (!node.inputs[i] || port.Is(kNoGradient)) continue;
      matters[node.inputs[i].id] = true;
      if (node.type() == "SpatialBN" &&
          (port.name == "mean" || port.name == "var"))
        fixed[node.inputs[i].id] = true;
    }
  }
  std::vector<std::string> parameters;
  for (int id = 0; id < graph.num_values(); ++id) {
    const std::string& name = graph.names[id];
    if (!matters[id] || fixed[id] || graph.Fed(name) != Value{id} ||
        graph.Last(name) != Value{id})
      continue;
    const Blob* blob = workspace.FindBlob(name);
    if (blob && blob->is_parameter() && IsFloat(blob->tensor().dtype()))
      parameters.push_back(name);
  }
  DOPPIO_ENFORCE(
      !parameters.empty(),
      "the loss \"{}\" depends on no float parameter that may be trained",
      loss);
  return parameters;
}

std::vector<std::string> StateBlobs(const Graph& graph) {
  std::vector<std::string> names;
  for (const auto& [name, value] : graph.fed) {
    if (graph.Last(name) != value) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace doppio::train
