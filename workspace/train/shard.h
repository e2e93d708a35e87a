// A rank's rows of a batch, and the blobs that tell a step of them. Their names
// keep them out of checkpoints, which so suit any number of ranks.

#ifndef DOPPIO_WORKSPACE_TRAIN_SHARD_H_
#define DOPPIO_WORKSPACE_TRAIN_SHARD_H_

#include <cstdint>

#include "doppio/workspace/workspace.h"

namespace doppio::train {

// float64 scalars: the shard's fraction of the batch, and the batch's rows over
// the shard's. A rank that is left without a row repeats one, with weight 0.
inline constexpr char kShardWeightBlob[] = "doppio.shard/weight";
inline constexpr char kShardScaleBlob[] = "doppio.shard/scale";
// int64: the places of the shard's rows in the batch, and a zero for each row
// of the batch.
inline constexpr char kShardRowsBlob[] = "doppio.shard/rows";
inline constexpr char kBatchZerosBlob[] = "doppio.shard/zeros";

struct Shard {
  int64_t first, count;
};

// In a job of one it feeds nothing.
Shard FeedShardBlobs(int64_t batch_rows, Workspace& workspace);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_SHARD_H_
