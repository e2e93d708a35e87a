// An optimizer's moments, factors and count of steps fit only one loss and one
// set of parameters. So each such combination in a workspace has its own blobs.

#ifndef DOPPIO_WORKSPACE_TRAIN_OPTIMIZER_STATE_H_
#define DOPPIO_WORKSPACE_TRAIN_OPTIMIZER_STATE_H_

#include <string>
#include <vector>

#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// After the prefix: an int64 [1], the steps that have gone into this state.
inline constexpr char kOwnSteps[] = "steps";

// Returns the prefix of this combination's blobs: "doppio/adam/" for the first
// that uses Adam, "doppio/adam.2/" for the second, and so on.
std::string ClaimOptimizerState(Workspace& workspace,
                                const std::vector<std::string>& parameters,
                                const TrainingOptions& options);

// Stores the options with that state, and tells `options.on_notice` of those
// that differ from the ones that its steps were made with.
void RecordOptions(Workspace& workspace, const std::string& prefix,
                   const TrainingOptions& options);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_OPTIMIZER_STATE_H_
