#ifndef DOPPIO_WORKSPACE_GRAPH_RECOMPUTE_H_
#define DOPPIO_WORKSPACE_GRAPH_RECOMPUTE_H_

#include <cstdint>
#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// Has a backward pass compute activations again, in place of keeping them from
// the forward pass, which is the first `num_forward` nodes. That is cut into
// segments where little passes on, and only what passes is kept (Chen et al.,
// 2016). The first segments, with about `share` of the activations, are
// recomputed. `sizes` has the elements of each forward value, and `results` are
// what the backward pass is for. Random values are always kept.
void RecomputeActivations(Graph& graph, size_t num_forward,
                          const Values& results,
                          const std::vector<int64_t>& sizes, double share);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_RECOMPUTE_H_
