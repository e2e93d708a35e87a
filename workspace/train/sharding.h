// How a net that was written for a whole batch runs on the ranks' shards.
//
// A loss is made of sums and means over rows, its totals, and of arithmetic on
// those. Each total is replaced by the whole batch's, so the loss is exact on
// every rank. Its gradient is that of the shard's estimate of the total, so the
// ranks' gradients, weighted by their rows, average to the batch's.

#ifndef DOPPIO_WORKSPACE_TRAIN_SHARDING_H_
#define DOPPIO_WORKSPACE_TRAIN_SHARDING_H_

#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/train/row_totals.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

class Sharding {
 public:
  // That of a job of one, which changes nothing.
  Sharding() = default;
  // The workspace holds a whole batch. All ranks make this call together.
  Sharding(const Workspace& workspace, const NetDef& net,
           const TrainingOptions& options);

  explicit operator bool() const { return active_; }

  // `graph` is fresh from the same net. Its values keep their numbers.
  void ShareTotals(Graph& graph) const;

 private:
  bool active_ = false;
  std::vector<RowTotal> totals_;
};

// Else the rows of all shards would get the same noise and Dropout masks.
NetDef WithRandomNumbersOfThisRank(NetDef net);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_SHARDING_H_
