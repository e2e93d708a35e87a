// The state that `doppio train` starts from: its flags', or its checkpoint's.

#ifndef DOPPIO_CLI_RESUME_H_
#define DOPPIO_CLI_RESUME_H_

#include <string>
#include <vector>

#include "doppio/cli/command.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/train/settings.h"

namespace doppio::cli {

// Feeds the weights and --input, and with --resume the checkpoint. Returns
// what a checkpoint is to remember of the net and the inputs.
Settings FeedState(Workspace& workspace, NetAndWeights& model);

// Those of --data. Throws unless they come in the checkpoint's order.
Batches TrainingBatches(Workspace& workspace, const NetDef& net,
                        Optimizer optimizer);

// Keeps `settings`, the data and the schedule for the checkpoint, and returns a
// sentence for each that differs from what a resumed one held.
std::vector<std::string> RecordRun(Workspace& workspace, Settings settings,
                                   const Batches& batches, int64_t last_step);

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_RESUME_H_
