// Caffe2's checkpoints. Every error names the path.

#ifndef DOPPIO_WORKSPACE_IO_MINIDB_H_
#define DOPPIO_WORKSPACE_IO_MINIDB_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "doppio/core/tensor.h"

namespace doppio::io {

// By name, a tensor on the host, or none for a mutex.
using SavedBlobs = std::map<std::string, std::optional<Tensor>>;

// Decodes only the blobs that are wanted, so the others may be of any type.
SavedBlobs ReadMinidb(const std::string& path,
                      const std::function<bool(const std::string&)>& wanted);

// A record holds at most `chunk_size` elements.
void WriteMinidb(const std::string& path, const SavedBlobs& blobs,
                 int64_t chunk_size);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_MINIDB_H_
