// Rewriting a model in another format.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_
#define DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/builtins.h"

namespace doppio {

struct ConvertOptions {
  // A .pbtxt or .prototxt for text, or a .pb. It may be the file that is read.
  std::string output;
  // An archive for an ONNX model's weights. It is needed if there are any.
  std::string weights_output = {};
  // How errors spell that option, for a host that has its own name for it.
  std::string weights_option = "weights_output";
};

// Writes a net, a plan or an ONNX model, without running it. Returns the types
// of its operators that the registry lacks, sorted. They are no error, because
// text is where such a net can be mended.
DOPPIO_EXPORT std::vector<std::string> ConvertModel(
    const std::string& path, const ConvertOptions& options,
    const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_
