#ifndef DOPPIO_WORKSPACE_ONNX_TRANSLATE_NODE_H_
#define DOPPIO_WORKSPACE_ONNX_TRANSLATE_NODE_H_

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

const Translations& AllTranslations();

// Gives the node's outputs. An input that has a name but is null depends on a
// mistake. Then this gives none, and throws only for what the node itself
// lacks. It gives none for an operator that has no translation.
RankedValues TranslateNode(const file::Node& node, const RankedValues& inputs,
                           ImportContext& context);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TRANSLATE_NODE_H_
