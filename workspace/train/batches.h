#ifndef DOPPIO_WORKSPACE_TRAIN_BATCHES_H_
#define DOPPIO_WORKSPACE_TRAIN_BATCHES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Cuts tensors into batches along their first axis. Batch n depends on nothing
// but n, so a resumed run sees what an unbroken one would.
class Batches {
 public:
  // With a seed, each epoch has an order of its own. Its last batch may be
  // short.
  Batches(NamedTensors data, int64_t batch_size, std::optional<int64_t> seed);

  // Feeds batch n, counted through the epochs, and returns its number of rows.
  int64_t Feed(int64_t n, Workspace& workspace);

  int64_t rows() const { return data_[0].second.shape()[0]; }
  int64_t per_epoch() const { return CeilDiv(rows(), batch_size_); }

 private:
  NamedTensors data_;
  int64_t batch_size_;
  std::optional<int64_t> seed_;
  int64_t epoch_ = -1;  // Which `order_` is for.
  std::vector<int64_t> order_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_BATCHES_H_
