// Fitting a training step into a given amount of memory.

#ifndef DOPPIO_WORKSPACE_TRAIN_MEMORY_LIMIT_H_
#define DOPPIO_WORKSPACE_TRAIN_MEMORY_LIMIT_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

struct StepLayout {
  int64_t rows = 0;       // In each pass, or 0 for the whole batch.
  double recomputed = 0;  // The share of the activations.
};

// The cheapest layout whose nets, with the blobs that they read, take at most
// `options.memory` for the batch in the workspace. It recomputes first, and
// then halves the rows if `may_split`. Throws if none fits.
StepLayout LayoutWithin(
    const Workspace& workspace, const TrainingOptions& options, bool may_split,
    const std::function<std::vector<NetDef>(const StepLayout&)>& nets_for);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_MEMORY_LIMIT_H_
