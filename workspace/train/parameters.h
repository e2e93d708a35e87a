#ifndef DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_
#define DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_

#include <string>
#include <vector>

#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// As Trainer::parameters and Trainer::fixed describe them, in the order of
// their first use.
struct ChosenParameters {
  std::vector<std::string> trained, fixed;
};

// Throws if none is trained, or if a pattern fits nothing.
ChosenParameters ChooseParameters(const Graph& graph,
                                  const Workspace& workspace,
                                  const TrainingOptions& options);

// Has the net read as they lie the weights that a backward pass to `trained`
// reads too. Their packed forms would be second copies.
void KeepWeightsPlain(const Graph& graph, const std::string& loss,
                      const std::vector<std::string>& trained, NetDef& net);

// The same for all weights, as suits a net that runs between steps.
NetDef WithPlainWeights(NetDef net);

// The blobs that the net reads and later writes.
std::vector<std::string> StateBlobs(const Graph& graph);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_PARAMETERS_H_
