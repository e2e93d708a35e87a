// Reading and changing what a net says of its weights.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_DEFS_H_
#define DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_DEFS_H_

#include <set>
#include <string>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio::transform {

// What the net says of the weight, which is added if need be.
WeightDef& DescriptionOf(NetDef& net, const std::string& name);

// Whether the weight's name or its alias fits the pattern.
bool FitsWeight(const WeightDef& weight, const std::string& pattern);

// A new layer's weight as PyTorch draws it: uniform within 1 / sqrt(inputs).
Tensor RandomWeight(const TensorType& type, int64_t inputs, Random random);

// For a net in which these weights have other shapes now. A declared extent
// that follows from them becomes what it now is, or open if that is unknown.
void DeclareOutputsAnew(const Workspace& workspace,
                        const std::vector<std::string>& resized, NetDef& net);

// A weight that an exporter merged into another follows that one, if files have
// `given` only that one.
void FeedMergedWeights(const NetDef& net, std::set<std::string> given,
                       Workspace& workspace);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_DEFS_H_
