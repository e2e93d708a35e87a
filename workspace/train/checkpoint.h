// All that a run needs in order to go on, in one .npz: the parameters and the
// blobs named "doppio/...". docs/training.md has the format.

#ifndef DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_
#define DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_

#include <string>

#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Copies on the host, without the optimizer's state.
NamedTensors FetchParameters(const Workspace& workspace);

void SaveCheckpoint(const Workspace& workspace, const std::string& path);

// Do this before making the Trainer. A file that is damaged, or from a later
// release, is refused and changes nothing.
void LoadCheckpoint(Workspace& workspace, const std::string& path);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_
