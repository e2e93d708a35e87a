// Asks a graph for values and shapes, without changing the workspace. The
// workspace must hold the blobs that the answers depend on.

#ifndef DOPPIO_WORKSPACE_TRAIN_PROBE_H_
#define DOPPIO_WORKSPACE_TRAIN_PROBE_H_

#include <vector>

#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// Drops the nodes that are there for their effects alone, such as Print.
void RemoveEffects(Graph& graph);

// Computes the values, in a child of the workspace.
std::vector<Tensor> Evaluate(Graph graph, const Workspace& workspace,
                             const Values& values);

// By value; scalars for those that no node uses. It runs only what leads to
// shapes that cannot be inferred, such as BooleanMask's on a computed mask.
std::vector<Shape> ShapesOf(Graph graph, const Workspace& workspace);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_PROBE_H_
