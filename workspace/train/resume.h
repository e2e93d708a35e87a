// The state that Fit starts from: the workspace's, or a checkpoint's.

#ifndef DOPPIO_WORKSPACE_TRAIN_RESUME_H_
#define DOPPIO_WORKSPACE_TRAIN_RESUME_H_

#include <cstdint>
#include <map>
#include <string>

#include "doppio/workspace/io/net_inputs.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/fit.h"

namespace doppio::train {

// The workspace and the options must outlive it.
class RunStart {
 public:
  // Drops the state of earlier optimizers, and loads the checkpoint if it is to
  // be resumed. All ranks make this call together.
  RunStart(Workspace& workspace, const NetDef& net, const io::NetInputs& taken,
           const FitOptions& options);

  // For the order of the data.
  int64_t seed() const;

  // Throws unless the batches and the optimizer are the checkpoint's, and keeps
  // them for the next one.
  void EnforceSameOrder(const Batches& batches);

  // Keeps the net, the inputs, the data and the schedule for the checkpoint,
  // and gives a notice for each that differs from what a resumed one held.
  void RecordSettings(const Batches& batches, int64_t last_step);

 private:
  Workspace& workspace_;
  const FitOptions& options_;
  // Fingerprints from before the checkpoint was loaded.
  std::string net_;
  std::map<std::string, std::string> inputs_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_RESUME_H_
