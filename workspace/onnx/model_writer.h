#ifndef DOPPIO_WORKSPACE_ONNX_MODEL_WRITER_H_
#define DOPPIO_WORKSPACE_ONNX_MODEL_WRITER_H_

#include <climits>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

// The raw data of initializers of the outermost graph, whose messages lack it.
using Elements = std::map<const file::Tensor*, std::string_view>;

// Writes the file whole or not at all, without a copy of the elements. If it
// would pass Protobuf's limit of `most_bytes`, they go to a file beside it
// whose name ends in .data. It takes the model's graph.
void WriteModel(const std::string& path, file::Model& model,
                const Elements& elements, int64_t most_bytes = INT_MAX);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_MODEL_WRITER_H_
