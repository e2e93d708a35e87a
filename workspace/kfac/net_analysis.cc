#include "doppio/workspace/kfac/net_analysis.h"

#include <utility>

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/row_totals.h"

namespace doppio::kfac {

NetAnalysis::NetAnalysis(Graph forward, const Workspace& workspace,
                         const std::string& loss_name,
                         const std::vector<std::string>& parameters)
    : workspace(workspace),
      graph(std::move(forward)),
      loss(graph.Last(loss_name)),
      uses(graph),
      matcher(graph, uses),
      shapes(train::ShapesOf(graph, workspace)),
      is_parameter(graph.num_values()),
      reaches_loss(Ancestors(graph, {loss}, Edges::kGradients)) {
  Values trained, data;
  for (const std::string& name : parameters) {
    trained.push_back(graph.Fed(name));
    is_parameter[trained.back().id] = true;
  }
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    if (blob && !blob->is_parameter()) data.push_back(value);
  }
  depends_on_parameters = Descendants(graph, trained, Edges::kGradients);
  depends_on_data = Descendants(graph, data, Edges::kElements);
}

bool NetAnalysis::IsAveraged(Value from) const {
  const std::vector<bool> follows = Descendants(graph, {from}, Edges::kAll);
  Values means;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      if (!output || output == from || !follows[output.id] ||
          train::AggregationOf(node, i).kind != Aggregation::kMean)
        continue;
      const Shape &in = shape(node.inputs[0]), &out = shape(output);
      const bool drops_examples =
          in.rank() > 0 && (out.rank() == 0 || out[0] != in[0]);
      if (drops_examples) means.push_back(output);
    }
  }
  return Descendants(graph, means, Edges::kAll)[loss.id];
}

bool IsLayerTag(const Node& node) {
  return node.type() == "DenseTag" || node.type() == "ConvTag" ||
         node.type() == "ScaleAndShiftTag";
}

bool HasFlag(const Node& node, std::string_view name) {
  return node.FindArg(name) && node.Int(name) != 0;
}

}  // namespace doppio::kfac
