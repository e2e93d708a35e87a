// What to ask of an output's path before the work begins.

#ifndef DOPPIO_WORKSPACE_PATHS_H_
#define DOPPIO_WORKSPACE_PATHS_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"

namespace doppio {

// Throws what writing the file now would throw, and changes nothing.
DOPPIO_EXPORT void EnforceWritable(const std::string& path);

// By any spelling, symbolic link or hard link. The file need not exist yet.
DOPPIO_EXPORT bool IsSameFile(const std::string& a, const std::string& b);

// The files in which an .onnx keeps its tensors. It reads only the model.
DOPPIO_EXPORT std::vector<std::string> ExternalDataFiles(
    const std::string& onnx_path);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_PATHS_H_
