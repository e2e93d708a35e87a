// What to ask of an output's path before the work begins.

#ifndef DOPPIO_WORKSPACE_IO_PATHS_H_
#define DOPPIO_WORKSPACE_IO_PATHS_H_

#include <functional>
#include <string>
#include <vector>

#include "doppio/core/export.h"

namespace doppio::io {

struct FileRole {
  std::string role;  // For messages: "the checkpoint".
  std::string path;
};

// By any spelling, symbolic link or hard link. The file need not exist yet.
DOPPIO_EXPORT bool IsSameFile(const std::string& a, const std::string& b);

// Throws if an output cannot be written, or is also another output, or is an
// input for which `may_replace`, given the two indices, does not hold. It
// changes no file.
DOPPIO_EXPORT void EnforceSafeOutputs(
    const std::vector<FileRole>& outputs, const std::vector<FileRole>& inputs,
    const std::function<bool(size_t output, size_t input)>& may_replace = {});

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_PATHS_H_
