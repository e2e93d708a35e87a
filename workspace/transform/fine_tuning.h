// Making a trained model ready for another task, and saving the result.
// docs/fine-tuning.md is the guide. Each function takes a net whose weights are
// in the workspace, which no other thread may change meanwhile.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_FINE_TUNING_H_
#define DOPPIO_WORKSPACE_TRANSFORM_FINE_TUNING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Gives the last dense layer or convolution before the blob `scores` random
// weights for so many classes, and returns the net with its outputs declared
// anew. A layer of that size that was loaded with adapters stays as it is.
DOPPIO_EXPORT NetDef ReplaceOutputLayer(Workspace& workspace, const NetDef& net,
                                        const std::string& scores,
                                        int64_t classes, int64_t seed = 0);

struct LoraOptions {
  int64_t rank = 8;
  // Patterns for the weights to adapt, by default all, and for those to skip.
  std::vector<std::string> layers = {};
  std::vector<std::string> except = {};
  int64_t seed = 0;
};

// Returns the net in which each dense layer with a weight W adds x A B to its
// result. The adapter is two new parameters: "W.lora_A", [inputs, rank], is
// random, and "W.lora_B", [rank, outputs], is zero. A Trainer then leaves the
// other weights alone. It skips a weight that has another kind of reader, as a
// tied embedding has, and a new output layer.
DOPPIO_EXPORT NetDef AddLora(Workspace& workspace, const NetDef& net,
                             const LoraOptions& options = {});

// Adds A B to each float weight, and returns the net without those adapters.
// Those of quantised weights stay, because rounding would undo them.
DOPPIO_EXPORT NetDef MergeLora(Workspace& workspace, const NetDef& net);

// Copies of the adapters, of a new output layer and of the other weights named.
// LoadModel takes a file of them as weights for the model as it was.
DOPPIO_EXPORT NamedTensors
FetchAdapters(const Workspace& workspace, const NetDef& net,
              const std::vector<std::string>& also_trained = {});

// Writes the ONNX file `source`, from which the net was loaded, with the
// workspace's weights and with adapters merged in. Its graph, names and
// metadata stay. `path` may be `source`. Weights beyond 2 GB go to PATH.data.
DOPPIO_EXPORT void SaveTunedOnnx(const Workspace& workspace, const NetDef& net,
                                 const std::string& source,
                                 const std::string& path);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRANSFORM_FINE_TUNING_H_
