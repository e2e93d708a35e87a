// What loading and saving need to know of LoRA.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_ADAPTERS_H_
#define DOPPIO_WORKSPACE_TRANSFORM_ADAPTERS_H_

#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio::transform {

// They follow the weight's name.
inline constexpr char kLoraA[] = ".lora_A", kLoraB[] = ".lora_B";

// The net with the adapters of these weights, which the workspace holds.
NetDef WithAdapters(const Workspace& workspace, const NetDef& net,
                    const std::vector<std::string>& weights);

// The weights that have adapters. Those that are nodes of the ONNX file already
// can be left out.
std::vector<std::string> AdaptedWeights(const NetDef& net,
                                        bool with_those_in_file = true);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_ADAPTERS_H_
