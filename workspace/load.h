// A model with its weights, in any of the formats that Doppio reads, and the
// operators that it may need.

#ifndef DOPPIO_WORKSPACE_LOAD_H_
#define DOPPIO_WORKSPACE_LOAD_H_

#include <string>
#include <string_view>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Returns the net of a .pbtxt, .prototxt, .pb or .onnx, and feeds its weights
// as parameters. `weights_path` is an .npz, a .safetensors, or a net that makes
// the weights; they take the place of an ONNX model's own. Weights of which
// the net takes none are refused. If this throws, the workspace is as it was.
DOPPIO_EXPORT NetDef LoadModel(Workspace& workspace,
                               const std::string& net_path,
                               const std::string& weights_path = "");

// The same for the contents of those files, which tell their own format. An
// ONNX model cannot have external data.
DOPPIO_EXPORT NetDef LoadModelFromBytes(Workspace& workspace,
                                        std::string_view net,
                                        std::string_view weights = {});

// Adds the operators of a shared library: see docs/custom-operators.md.
DOPPIO_EXPORT void LoadPlugin(const std::string& path,
                              Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_LOAD_H_
