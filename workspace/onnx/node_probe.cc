#include "doppio/workspace/onnx/node_probe.h"

#include "doppio/core/error.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/incremental_inference.h"

namespace doppio::onnx {

std::optional<std::vector<Probed>> Probe(const Node& node,
                                         const std::vector<Probed>& inputs,
                                         int64_t most) {
  Graph graph(DefaultRegistry());
  IncrementalInference inference(graph, CpuDevice());
  Node copy = node;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!copy.inputs[i]) continue;
    copy.inputs[i] = graph.NewValue();
    if (inputs[i].elements) {
      inference.SetTensor(copy.inputs[i], *inputs[i].elements);
    } else {
      inference.SetInput(copy.inputs[i], inputs[i].type);
    }
  }
  for (Value& output : copy.outputs) output = graph.NewValue();
  inference.Extend(copy);
  std::vector<Probed> results;
  for (const Value output : copy.outputs) {
    const TensorType* const type = inference[output].type;
    if (!type) return std::nullopt;
    results.push_back({*type});
    if (most > 0 && type->shape.size() <= most)
      results.back().elements = inference.Elements(output);
  }
  return results;
}

bool CheckTypes(const Node& node, std::vector<Probed> inputs) {
  try {
    Probe(node, inputs);
    return true;
  } catch (const Error& refusal) {
    // The guesses are to blame, unless it takes them with the data as floats.
    const DType data = inputs[0].type.dtype;
    for (size_t i = 0; i < inputs.size(); ++i) {
      Probed& input = inputs[i];
      if (!node.inputs[i] || input.type.dtype != data ||
          (i > 0 && node.InputIs(i, kNoGradient)))
        continue;
      input.type.dtype = DType::kFloat32;
      if (input.elements)
        input.elements = input.elements->Cast(DType::kFloat32);
    }
    try {
      Probe(node, inputs);
    } catch (const Error&) {
      return false;
    }
    Fail("it is not supported for {}: {}", data, refusal.cause());
  }
}

}  // namespace doppio::onnx
