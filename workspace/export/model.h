// A net and its weights as an ONNX model. See docs/export.md.

#ifndef DOPPIO_WORKSPACE_EXPORT_MODEL_H_
#define DOPPIO_WORKSPACE_EXPORT_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/onnx/onnx.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio::exporter {

struct InputPort {
  std::string name;
  // Without one it is like the weights, unless the net takes indices or bools.
  std::optional<DType> dtype;
  std::vector<int64_t> extents;  // Negative where open.
};

// The inference form of the net, with those of `inputs` that `outputs` need.
// The other blobs that they need are stored. Throws one Error with all that
// cannot be exported.
onnx::file::Model WriteModel(const Workspace& workspace, const NetDef& net,
                             const std::vector<InputPort>& inputs,
                             const std::vector<std::string>& outputs);

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_MODEL_H_
