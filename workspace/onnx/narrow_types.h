// Translations are written for the types that are computed in. This widens
// their inputs, and gives their results the types that ONNX says.

#ifndef DOPPIO_WORKSPACE_ONNX_NARROW_TYPES_H_
#define DOPPIO_WORKSPACE_ONNX_NARROW_TYPES_H_

#include <string_view>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

RankedValues TranslateWidened(std::string_view type,
                              const Translations::Translation& translate,
                              SourceNode& node);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_NARROW_TYPES_H_
