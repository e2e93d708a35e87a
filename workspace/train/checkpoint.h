// All that a run needs in order to go on, in one .npz: the parameters and the
// blobs named "doppio/...". docs/training.md has the format.

#ifndef DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_
#define DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_

#include <string>

#include "doppio/core/export.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

class NetDef;

// Copies on the host, without the optimizer's state.
DOPPIO_EXPORT NamedTensors FetchParameters(const Workspace& workspace);

DOPPIO_EXPORT void SaveCheckpoint(const Workspace& workspace,
                                  const std::string& path);

// Whether an archive's tensors are a checkpoint's.
DOPPIO_EXPORT bool IsCheckpoint(const NamedTensors& tensors);

// Do this before making the Trainer: it replaces all optimizers' state. If the
// workspace has parameters, the file must have the same names, types and
// shapes. One that does not, is damaged, or is from a later release is refused
// and changes nothing.
DOPPIO_EXPORT void LoadCheckpoint(Workspace& workspace,
                                  const std::string& path);
// The same, but the workspace may lack parameters that the net reads, and those
// that the net writes may have changed their shapes.
DOPPIO_EXPORT void LoadCheckpoint(Workspace& workspace, const std::string& path,
                                  const NetDef& net);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_CHECKPOINT_H_
