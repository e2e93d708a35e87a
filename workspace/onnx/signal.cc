// Fourier transforms and their windows.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddSignal(Translations&) {}

}  // namespace doppio::onnx
