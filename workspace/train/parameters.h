#ifndef DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_
#define DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_

#include <string>
#include <vector>

#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// Those that Trainer::parameters describes, in the order of their first use.
// Throws if there are none, or a name is unknown.
std::vector<std::string> TrainableParameters(
    const Graph& graph, const Workspace& workspace, const std::string& loss,
    const std::vector<std::string>& frozen);

// The blobs that the net reads and later writes.
std::vector<std::string> StateBlobs(const Graph& graph);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_
