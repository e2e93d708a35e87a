// Sampling from images, and boxes.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddVision(Translations&) {}

}  // namespace doppio::onnx
