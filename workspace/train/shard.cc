#include "doppio/workspace/train/shard.h"

#include <algorithm>
#include <numeric>

#include "doppio/workspace/distributed/job.h"

namespace doppio::train {
namespace {

template <class T>
std::span<T> Room(Workspace& workspace, const char* name, const Shape& shape) {
  Tensor& tensor = workspace.MutableBlob(name).mutable_tensor();
  tensor.Reset({kDTypeOf<T>, shape});
  return tensor.values<T>();
}

}  // namespace

Shard FeedShardBlobs(int64_t batch_rows, Workspace& workspace) {
  if (JobSize() == 1) return {0, batch_rows};
  const int64_t first = batch_rows * JobRank() / JobSize(),
                own = batch_rows * (JobRank() + 1) / JobSize() - first,
                fed = std::max<int64_t>(own, 1);
  const auto all = static_cast<double>(batch_rows);
  Room<double>(workspace, kShardWeightBlob, {})[0] = own / all;
  Room<double>(workspace, kShardScaleBlob, {})[0] = all / fed;
  const auto rows = Room<int64_t>(workspace, kShardRowsBlob, {fed});
  std::iota(rows.begin(), rows.end(), first);
  std::ranges::fill(Room<int64_t>(workspace, kBatchZerosBlob, {batch_rows}), 0);
  return {first, fed};
}

}  // namespace doppio::train
