#ifndef DOPPIO_WORKSPACE_TRAIN_TRAINING_DATA_H_
#define DOPPIO_WORKSPACE_TRAIN_TRAINING_DATA_H_

#include <cstdint>
#include <optional>

#include "doppio/workspace/io/net_inputs.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/loss.h"

namespace doppio::train {

struct TrainingData {
  Batches batches;
  std::optional<Batches> held_out = {};
};

// Takes the data out of the options, and leaves the columns and classes of its
// tables in the workspace. Throws if the net has no use for a file or a tensor,
// or if the ranks of a job would get different batches. All ranks make this
// call together.
TrainingData OpenTrainingData(Workspace& workspace,
                              const NetWithLoss& objective,
                              const io::NetInputs& taken, FitOptions& options,
                              int64_t seed);

// A decoder is exported with inputs for its KV cache, which training leaves
// empty. The net that this returns makes those that the workspace lacks.
NetDef WithEmptyCaches(const Workspace& workspace, NetDef net);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_TRAINING_DATA_H_
