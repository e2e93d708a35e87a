#include "doppio/workspace/onnx/node_probe.h"

#include "doppio/core/error.h"

namespace doppio::onnx {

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
