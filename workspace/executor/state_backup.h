#ifndef DOPPIO_WORKSPACE_EXECUTOR_STATE_BACKUP_H_
#define DOPPIO_WORKSPACE_EXECUTOR_STATE_BACKUP_H_

#include <map>
#include <optional>
#include <string>

#include "doppio/workspace/workspace.h"

namespace doppio::executor {

// A stage that fails changes no state. Where a check may refuse a run, this
// undoes what the stages before it have changed.
class StateBackup {
 public:
  void Add(const std::string& name) { copies_.try_emplace(name); }
  bool empty() const { return copies_.empty(); }

  // Allocates only if a blob has grown.
  void Save(const Workspace& workspace);
  void Restore(Workspace& workspace) const;

 private:
  std::map<std::string, std::optional<Tensor>> copies_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_STATE_BACKUP_H_
