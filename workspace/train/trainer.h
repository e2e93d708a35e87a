#ifndef DOPPIO_WORKSPACE_TRAIN_TRAINER_H_
#define DOPPIO_WORKSPACE_TRAIN_TRAINER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/train/options.h"

namespace doppio {

// Minimises a net's loss over the parameters in a workspace, which must outlive
// it. All its state is in that workspace, in blobs named "doppio/...". A new
// Trainer with an earlier one's optimizer, loss and parameters goes on from
// where that one stopped. Any other starts a state of its own, so several may
// take turns. A Trainer is for one thread at a time, and during its calls no
// other thread may use the workspace.
class DOPPIO_EXPORT Trainer {
 public:
  // One of the nets of ordinary operators that make up a step.
  struct Part {
    NetDef def;
    // It runs in each step whose number, from 0 and without the steps of
    // unrelated trainers, is below this or a multiple.
    int64_t period = 1;
  };

  // The workspace must hold the parameters, and for K-FAC, micro-batches or a
  // limit on memory a first batch. To train on shards it must hold a whole
  // batch, and gets rank 0's parameters and state. The net and the options are
  // copied.
  Trainer(Workspace& workspace, const NetDef& net,
          const TrainingOptions& options);
  Trainer(Trainer&&) noexcept;
  ~Trainer();

  // Trains on the batch that has been fed, at the learning rate times
  // `rate_factor`, and returns the loss before the update. If that or a
  // gradient is not finite it changes nothing, and throws an Error with the
  // code kNotFinite that names the cause.
  double Step(double rate_factor = 1);

  // With those of all other trainers in this workspace.
  int64_t steps() const;
  // The float parameters that the loss depends on and the options allow, but
  // for those that the net writes or says are fixed, and running statistics.
  const std::vector<std::string>& parameters() const;
  // Those that it would train if the net did not say that they are fixed, such
  // as an ONNX model's buffers.
  const std::vector<std::string>& fixed() const;
  // In the order in which they run. With micro-batches, all but the last run
  // once for each.
  const std::vector<Part>& parts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_TRAINER_H_
