// Running sums and products, and sorting.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddRunning(Translations&) {}

}  // namespace doppio::onnx
