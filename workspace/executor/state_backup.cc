#include "doppio/workspace/executor/state_backup.h"

namespace doppio::executor {

void StateBackup::Save(const Workspace& workspace) {
  for (auto& [name, copy] : copies_) {
    const Blob* blob = workspace.FindBlob(name);
    if (blob && blob->is_tensor()) {
      copy = blob->tensor();
    } else {
      copy.reset();
    }
  }
}

void StateBackup::Restore(Workspace& workspace) const {
  for (const auto& [name, copy] : copies_) {
    if (!copy) continue;
    // Not by assignment, which would leave a borrowed buffer as it is.
    Tensor& tensor = workspace.MutableBlob(name).mutable_tensor();
    tensor.Reset(copy->type(), copy->memory());
    CopyBytes(copy->memory(), copy->raw(), tensor.memory(), tensor.raw(),
              tensor.bytes());
  }
}

}  // namespace doppio::executor
