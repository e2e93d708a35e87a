// The gradients of Scan, While and If. Those of the loops are a Scan in the
// other direction, and that of If is another If.

#ifndef DOPPIO_WORKSPACE_GRAPH_REGION_GRADIENT_H_
#define DOPPIO_WORKSPACE_GRAPH_REGION_GRADIENT_H_

#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// Replaces each Scan that keeps every k-th state, and has an active output and
// no random numbers, with a Scan of blocks of k steps that keeps the state
// between blocks.
void SplitCheckpointedScans(Graph& graph, const std::vector<bool>& active);

// Appends the backward pass of a node with regions, and gives the node outputs
// for what that needs. Returns the gradient of each `wanted` input, or none
// where it is zero.
Values DifferentiateRegions(Graph& graph, size_t index,
                            const Values& output_grads,
                            const std::vector<bool>& wanted);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_REGION_GRADIENT_H_
