// Quantised models.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddQuantized(Translations&) {}

}  // namespace doppio::onnx
