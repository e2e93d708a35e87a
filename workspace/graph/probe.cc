#include "doppio/workspace/graph/probe.h"

#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/incremental_inference.h"

namespace doppio {

std::optional<std::vector<Probed>> Probe(const Node& node,
                                         const std::vector<Probed>& inputs,
                                         int64_t most) {
  Graph graph(DefaultRegistry());
  IncrementalInference inference(graph, CpuDevice());
  Node copy = node;
  copy.origin = -1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!copy.inputs[i]) continue;
    copy.inputs[i] = graph.NewValue();
    if (inputs[i].elements) {
      inference.SetTensor(copy.inputs[i], *inputs[i].elements);
    } else {
      inference.SetInput(copy.inputs[i], inputs[i].type);
    }
  }
  for (Value& output : copy.outputs) {
    if (output) output = graph.NewValue();
  }
  inference.Extend(copy);
  std::vector<Probed> results;
  for (const Value output : copy.outputs) {
    if (!output) {
      results.emplace_back();
      continue;
    }
    const TensorType* const type = inference[output].type;
    if (!type) return std::nullopt;
    results.push_back({*type});
    if (most > 0 && type->shape.size() <= most)
      results.back().elements = inference.Elements(output);
  }
  return results;
}

}  // namespace doppio
