#ifndef DOPPIO_WORKSPACE_ONNX_MODEL_FILE_H_
#define DOPPIO_WORKSPACE_ONNX_MODEL_FILE_H_

#include <string>
#include <string_view>

#include "doppio/workspace/onnx/onnx.pb.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {

// Throws unless the bytes are a model.
void ParseModel(std::string_view bytes, file::Model& model);

// Parses a file but for the elements of its large initializers, which stay on
// the disk. Returns the reader that knows where they are. `model` must outlive
// it, and keep those initializers where they are.
TensorReader ReadModel(const std::string& path, file::Model& model);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_MODEL_FILE_H_
