// What torch.export writes on a node about the module that it came from.

#ifndef DOPPIO_WORKSPACE_ONNX_TORCH_NOTES_H_
#define DOPPIO_WORKSPACE_ONNX_TORCH_NOTES_H_

#include <string>
#include <vector>

#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

struct TorchNotes {
  // All is empty for a node of another exporter.
  explicit TorchNotes(const file::Node& node);

  std::string module;  // Such as "layers.1.linear1".
  // The parameters that the call read, the weight before the bias, as in
  // "p_layers_1_linear1_weight". They are those from before any merging.
  std::vector<std::string> parameters;
  bool has_call = false;
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TORCH_NOTES_H_
