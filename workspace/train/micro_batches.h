// A batch whose gradient is summed over passes of a few rows each.
//
// As on several machines (sharding.h), each pass estimates the batch's totals,
// and the passes are averaged by their rows. That is exact if the loss is
// linear in those totals. The others, such as a count of labels, are summed in
// a round of forward passes beforehand.

#ifndef DOPPIO_WORKSPACE_TRAIN_MICRO_BATCHES_H_
#define DOPPIO_WORKSPACE_TRAIN_MICRO_BATCHES_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/workspace/train/row_totals.h"
#include "doppio/workspace/train/step_writer.h"

namespace doppio::train {

// Throws unless all these blobs have the same number, and at least one.
int64_t RowsOfBatch(const Workspace& workspace,
                    const std::vector<std::string>& names);

class MicroBatches {
 public:
  // The workspace holds a batch of two rows or more in `options.sharded`, and
  // must outlive it.
  MicroBatches(Workspace& workspace, const NetDef& net,
               std::vector<std::string> parameters,
               const TrainingOptions& options);

  // The nets that each run once for every micro-batch, one round after another.
  // The last leaves the batch's gradients for StepWriter::UseSummedGradients.
  // `recomputed` is as for StepWriter::Recompute.
  std::vector<NetDef> Rounds(double recomputed) const;

  // Calls run(i) for each of so many rounds and each micro-batch, which the
  // workspace holds meanwhile. Afterwards it holds the batch again, and the
  // batch's loss and outputs.
  void Run(int64_t rows, size_t num_rounds,
           const std::function<void(size_t)>& run);
  // Undoes what the last Run did to running statistics and other state.
  void RestoreState();

 private:
  bool IsLinear(Graph graph) const;
  void RunRound(int64_t rows, const std::vector<Tensor>& batch,
                const std::function<void()>& run);

  Workspace& workspace_;
  NetDef net_;
  std::vector<std::string> parameters_, batch_, outputs_, state_;
  std::string loss_;
  std::vector<RowTotal> totals_;
  bool is_linear_ = true;
  std::vector<Tensor> saved_state_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_MICRO_BATCHES_H_
