// What scikit-learn's linear models and perceptrons export.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddClassical(Translations&) {}

}  // namespace doppio::onnx
