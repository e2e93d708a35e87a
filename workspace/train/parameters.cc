#include "doppio/workspace/train/parameters.h"

#include <algorithm>
#include <map>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/transform/adapters.h"
#include "doppio/workspace/transform/weight_defs.h"

namespace doppio::train {
namespace {

// By value: what the net says of it, for the blobs that it is fed.
std::map<int, WeightDef> DescribeFed(const Graph& graph) {
  std::map<int, WeightDef> weights;
  for (const auto& [name, value] : graph.fed) weights[value.id].set_name(name);
  for (const WeightDef& weight : graph.source->weight()) {
    if (const Value value = graph.Fed(weight.name()))
      weights[value.id] = weight;
  }
  return weights;
}

// By value: whether it is one of `weights` and fits a pattern.
std::vector<bool> Fitting(const Graph& graph,
                          const std::map<int, WeightDef>& weights,
                          const std::vector<std::string>& patterns,
                          std::string_view purpose) {
  std::vector<bool> fits(graph.num_values());
  for (const std::string& pattern : patterns) {
    std::vector<std::string> others;
    bool is_used = false;
    for (const auto& [id, weight] : weights) {
      others.insert(others.end(), {weight.name(), weight.alias()});
      if (transform::FitsWeight(weight, pattern)) fits[id] = is_used = true;
    }
    DOPPIO_ENFORCE(is_used, ErrorCode::kNotFound,
                   "the net has no parameter \"{}\" to {}{}", pattern, purpose,
                   Suggestion(pattern, others));
  }
  return fits;
}

}  // namespace

ChosenParameters ChooseParameters(const Graph& graph,
                                  const Workspace& workspace,
                                  const TrainingOptions& options) {
  const std::string& loss = options.loss;
  DOPPIO_ENFORCE(graph.Last(loss), ErrorCode::kNotFound,
                 "the net has no blob \"{}\" to be the loss{}", loss,
                 Suggestion(loss, graph.names));
  const std::map<int, WeightDef> weights = DescribeFed(graph);
  const std::vector<bool> named =
      Fitting(graph, weights, options.trained, "train");
  std::vector<bool> frozen = Fitting(graph, weights, options.frozen, "freeze");
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && node.InputIs(i, kRunningStatistic))
        frozen[node.inputs[i].id] = true;
    }
  }
  const bool trains_all = options.trained.empty() &&
                          transform::AdaptedWeights(*graph.source).empty();
  const std::vector<bool> reaches_loss =
      Ancestors(graph, {graph.Last(loss)}, Edges::kGradients);
  ChosenParameters chosen;
  for (const auto& [id, weight] : weights) {
    const Blob* const blob = workspace.FindBlob(weight.name());
    if (!reaches_loss[id] || frozen[id] ||
        graph.Last(weight.name()) != Value{id} || !blob ||
        !blob->is_parameter() || !IsFloat(blob->type().dtype))
      continue;
    if (weight.kind() == WeightDef::FIXED && !named[id]) {
      chosen.fixed.push_back(weight.name());
    } else if (weight.kind() != WeightDef::PARAMETER || trains_all ||
               named[id]) {
      chosen.trained.push_back(weight.name());
    }
  }
  DOPPIO_ENFORCE(
      !chosen.trained.empty(),
      "the loss \"{}\" depends on no float parameter that may be trained{}{}",
      loss,
      options.trained.empty()
          ? ""
          : fmt::format(", of those that fit {} and are neither frozen nor "
                        "running statistics",
                        Join(options.trained)),
      chosen.fixed.empty()
          ? ""
          : "; these are trained only if named: " + Join(chosen.fixed));
  return chosen;
}

void KeepWeightsPlain(const Graph& graph, const std::string& loss,
                      const std::vector<std::string>& trained, NetDef& net) {
  Values variables;
  for (const std::string& name : trained) variables.push_back(graph.Fed(name));
  const std::vector<bool> is_passed =
      GradientPath(graph, {graph.Last(loss)}, variables);
  // Backwards, through what is computed from weights alone.
  std::vector<bool> is_read(graph.num_values());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_differentiated = std::ranges::any_of(
        node->outputs, [&](Value y) { return y && is_passed[y.id]; });
    const bool passes_on =
        !node->outputs.empty() && node->outputs[0] &&
        is_read[node->outputs[0].id] &&
        (node->schema().reshapes || node->type() == "Transpose" ||
         node->type() == "Cast" || node->type() == "DequantizeLinear");
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->Reads(i) && !node->InputIs(i, kValue) &&
          (is_differentiated || passes_on))
        is_read[node->inputs[i].id] = true;
    }
  }
  const std::vector<bool> decides_shapes = NeededByShapeRules(graph);
  net.clear_weight();
  for (auto& [id, weight] : DescribeFed(graph)) {
    if (is_read[id] && !decides_shapes[id]) weight.set_is_plain(true);
    *net.add_weight() = weight;
  }
}

NetDef WithPlainWeights(NetDef net) {
  for (const std::string& name : BlobsRead(net))
    transform::DescriptionOf(net, name).set_is_plain(true);
  return net;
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
