// The fused operators that ONNX Runtime's tools write.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddTransformers(Translations&) {}

}  // namespace doppio::onnx
