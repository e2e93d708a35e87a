#include "doppio/workspace/kfac/net_analysis.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/row_totals.h"

namespace doppio::kfac {
namespace {

bool CutsIntoPieces(const NetAnalysis& net, const Node& node) {
  return node.type() == "Split" && node.FindArg("axis") &&
         std::ranges::count(node.outputs, Value()) == 0 &&
         net.shape(node.inputs[0]).First(node.Int("axis")).size() == 1;
}

}  // namespace

NetAnalysis::NetAnalysis(Graph forward, const Workspace& workspace,
                         const Values& results,
                         const std::vector<std::string>& parameters)
    : workspace(workspace),
      graph(std::move(forward)),
      loss(results[0]),
      uses(graph),
      matcher(graph, uses),
      shapes(train::ShapesOf(graph, workspace)),
      is_parameter(graph.num_values()),
      reaches_loss(Ancestors(graph, results, Edges::kGradients)) {
  Values trained, data;
  for (const std::string& name : parameters) {
    trained.push_back(graph.Fed(name));
    is_parameter[trained.back().id] = true;
  }
  for (const Node& node : graph.nodes) {
    if (!CutsIntoPieces(*this, node)) continue;
    for (const Value piece : node.outputs)
      is_parameter[piece.id] = is_parameter[matcher.Source(node.inputs[0]).id];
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

std::vector<double> NetAnalysis::Slopes(const Values& values) const {
  if (values.empty()) return {};
  Graph copy = graph;
  Values gradients = Differentiate(copy, {loss}, {}, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!gradients[i]) gradients[i] = copy.Op("FillLike", {values[i]});
  }
  std::vector<double> slopes;
  for (const Tensor& gradient :
       train::Evaluate(std::move(copy), workspace, gradients)) {
    const std::vector<double> all =
        gradient.Cast(DType::kFloat64).ToVector<double>();
    const bool counts = all.size() == 1 || std::ranges::min(all) >= 0;
    slopes.push_back(
        counts ? std::reduce(all.begin(), all.end()) / std::ssize(all) : 0);
  }
  return slopes;
}

std::optional<Piece> NetAnalysis::PieceOf(Value value) const {
  int64_t begin = 0;
  Value source = matcher.Source(value);
  while (const Node* split = matcher.Producer(source)) {
    if (!CutsIntoPieces(*this, *split)) return std::nullopt;
    for (size_t i = 0; split->outputs[i] != source; ++i)
      begin += shape(split->outputs[i]).size();
    source = matcher.Source(split->inputs[0]);
  }
  const std::string& name = graph.names[source.id];
  const Blob* blob = workspace.FindBlob(name);
  if (!blob || !blob->is_parameter()) return std::nullopt;
  const TensorType& whole = blob->tensor().type();
  const int64_t size = shape(value).size();
  if (size == whole.shape.size()) return Piece{name, 0, whole, name};
  return Piece{name,
               begin,
               {whole.dtype, {size}},
               fmt::format("{}[{}:{}]", name, begin, begin + size)};
}

bool IsLayerTag(const Node& node) {
  return node.type() == "DenseTag" || node.type() == "ConvTag" ||
         node.type() == "ScaleAndShiftTag";
}

bool HasFlag(const Node& node, std::string_view name) {
  return node.FindArg(name) && node.Int(name) != 0;
}

}  // namespace doppio::kfac
