// A model with its weights, in any of the formats that Doppio reads, and the
// operators that it may need.

#ifndef DOPPIO_WORKSPACE_LOAD_H_
#define DOPPIO_WORKSPACE_LOAD_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/net_options.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

struct LoadOptions {
  // Fed as parameters, in place of an ONNX model's own and of what `init`
  // makes. Of a checkpoint, only the weights count, unless the net reads more.
  // A net among them is taken as `init`. LoRA's adapters among them are added
  // to the net.
  std::vector<TensorFile> weights = {};
  // A net that is run once. What it makes counts as weights. It may read the
  // workspace, `weights` and `inputs`.
  std::string init = {};
  // Fed as ordinary blobs.
  std::vector<TensorFile> inputs = {};
  // Blobs that the caller will fetch, which so have a use even if the net does
  // not read them.
  std::vector<std::string> outputs = {};
  // Starts the workspace's random numbers afresh, before `init` runs.
  std::optional<int64_t> seed = {};
  NetOptions init_options = {.threads = 1};
  // Those that read an ONNX model's weights, if they are many megabytes. 0 for
  // all the cores that the process may use.
  int threads = 0;
};

// Returns the net of a .pbtxt, .prototxt, .pb or .onnx, or of a folder that
// a Model has saved, and feeds the
// workspace, which no other thread may be using.
//
// A misnamed tensor would leave a random or a built-in one in use, unnoticed.
// So it refuses a file of which the net takes nothing, a blob that two files
// hold, a weight that an ONNX model has no place for, and an unused tensor with
// the shape and nearly the name of one that only `init` makes. If it throws,
// the workspace is as it was.
DOPPIO_EXPORT NetDef LoadModel(Workspace& workspace,
                               const std::string& net_path,
                               const LoadOptions& options = {});

// The same with one file of weights, or one net that makes them, or "". It is a
// template so that options in braces are never taken for a string.
template <std::convertible_to<std::string> Path>
NetDef LoadModel(Workspace& workspace, const std::string& net_path,
                 const Path& weights_path) {
  const TensorFile file = {.path = weights_path};
  LoadOptions options;
  if (!file.path.empty()) options.weights = {file};
  return LoadModel(workspace, net_path, options);
}

// The same for the contents of those files, which tell their own format. The
// weights are an archive or a net. An ONNX model cannot have external data.
DOPPIO_EXPORT NetDef LoadModelFromBytes(Workspace& workspace,
                                        std::string_view net,
                                        std::string_view weights = {});

// LoadModel for a plan (workspace/plan.h).
DOPPIO_EXPORT PlanDef LoadPlan(Workspace& workspace, const std::string& path,
                               const LoadOptions& options = {});

// What LoadModel reads from one file: the tensors of an archive, the weights of
// an .onnx, or the one tensor of any other format.
DOPPIO_EXPORT NamedTensors ReadTensorFile(const TensorFile& file);

// The tensors that are neither parameters nor Doppio's own state, sorted. After
// loading into a new workspace, these are the `inputs`.
DOPPIO_EXPORT std::vector<std::string> FedInputs(const Workspace& workspace);

// Adds the operators of a shared library: see docs/custom-operators.md.
DOPPIO_EXPORT void LoadPlugin(const std::string& path,
                              Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_LOAD_H_
