#ifndef DOPPIO_WORKSPACE_ONNX_EXTERNAL_DATA_H_
#define DOPPIO_WORKSPACE_ONNX_EXTERNAL_DATA_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"

namespace doppio {

// The files in which an .onnx keeps its tensors. It reads only the model.
DOPPIO_EXPORT std::vector<std::string> ExternalDataFiles(
    const std::string& onnx_path);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_ONNX_EXTERNAL_DATA_H_
