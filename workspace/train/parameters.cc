#include "doppio/workspace/train/parameters.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio::train {

std::vector<std::string> TrainableParameters(
    const Graph& graph, const Workspace& workspace, const std::string& loss,
    const std::vector<std::string>& frozen) {
  DOPPIO_ENFORCE(graph.Last(loss), ErrorCode::kNotFound,
                 "the net has no blob \"{}\" to be the loss{}", loss,
                 Suggestion(loss, graph.names));
  std::vector<bool> fixed(graph.num_values());
  for (const std::string& name : frozen) {
    DOPPIO_ENFORCE(graph.Fed(name), ErrorCode::kNotFound,
                   "the net has no parameter \"{}\" to freeze{}", name,
                   Suggestion(name, workspace.Names()));
    fixed[graph.Fed(name).id] = true;
  }
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && node.InputIs(i, kRunningStatistic))
        fixed[node.inputs[i].id] = true;
    }
  }
  const std::vector<bool> reaches_loss =
      Ancestors(graph, {graph.Last(loss)}, Edges::kGradients);
  std::vector<std::string> parameters;
  for (int id = 0; id < graph.num_values(); ++id) {
    const std::string& name = graph.names[id];
    if (!reaches_loss[id] || fixed[id] || graph.Fed(name) != Value{id} ||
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
