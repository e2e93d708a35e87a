#include "doppio/workspace/transform/weight_defs.h"

#include <cmath>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/net_shapes.h"

namespace doppio::transform {

WeightDef& DescriptionOf(NetDef& net, const std::string& name) {
  for (WeightDef& weight : *net.mutable_weight()) {
    if (weight.name() == name) return weight;
  }
  net.add_weight()->set_name(name);
  return *net.mutable_weight()->rbegin();
}

bool FitsWeight(const WeightDef& weight, const std::string& pattern) {
  return FitsPattern(weight.name(), pattern) ||
         (weight.has_alias() && FitsPattern(weight.alias(), pattern));
}

Tensor RandomWeight(const TensorType& type, int64_t inputs, Random random) {
  Tensor weight(DType::kFloat64, type.shape);
  for (int64_t i = 0; double& x : weight.values<double>())
    x = (2 * random.Uniform(i++) - 1) / std::sqrt(inputs);
  return weight.Cast(type.dtype);
}

void DeclareOutputsAnew(const Workspace& workspace,
                        const std::vector<std::string>& resized, NetDef& net) {
  if (resized.empty() || net.declaration().empty()) return;
  const Graph graph = ToGraph(net, workspace.registry());
  Values weights;
  for (const std::string& name : resized) {
    if (graph.Fed(name)) weights.push_back(graph.Fed(name));
  }
  const std::vector<bool> follows = Descendants(graph, weights, Edges::kAll);
  const std::optional<inspect::NetShapes> shapes =
      inspect::TryShapes(net, workspace);
  for (Declaration& declared : *net.mutable_declaration()) {
    const Value value = graph.Last(declared.name());
    if (!value || !follows[value.id]) continue;
    const std::optional<TensorType> type =
        shapes ? shapes->types[value.id] : std::nullopt;
    const bool is_known = type && type->shape.rank() == declared.dims_size();
    for (int i = 0; i < declared.dims_size(); ++i) {
      if (declared.dims(i) >= 0)
        declared.set_dims(i, is_known ? type->shape[i] : -1);
    }
  }
}

void FeedMergedWeights(const NetDef& net, std::set<std::string> given,
                       Workspace& workspace) {
  for (const WeightDef& weight : net.weight()) {
    if (weight.has_copy_of() && given.contains(weight.copy_of()) &&
        given.insert(weight.name()).second)
      workspace.FeedParameter(weight.name(), workspace.Fetch(weight.copy_of()));
  }
}

}  // namespace doppio::transform
