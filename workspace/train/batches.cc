#include "doppio/workspace/train/batches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/random.h"

namespace doppio {

Batches::Batches(NamedTensors data, int64_t batch_size,
                 std::optional<int64_t> seed)
    : data_(std::move(data)), batch_size_(batch_size), seed_(seed) {
  DOPPIO_ENFORCE(batch_size > 0, "a batch must have at least 1 row, got {}",
                 batch_size);
  DOPPIO_ENFORCE(!data_.empty(), "there is no data");
  for (const auto& [name, tensor] : data_) {
    DOPPIO_ENFORCE(tensor.shape().rank() > 0 && tensor.shape()[0] > 0,
                   "the data \"{}\" {} has no rows", name, tensor.shape());
    DOPPIO_ENFORCE(tensor.shape()[0] == rows(),
                   "the data \"{}\" has {} rows, but \"{}\" has {}", name,
                   tensor.shape()[0], data_[0].first, rows());
    DOPPIO_ENFORCE(
        std::ranges::count(data_, name, &NamedTensors::value_type::first) == 1,
        "the blob \"{}\" is fed twice", name);
  }
  batch_size_ = std::min(batch_size_, rows());
  order_.resize(rows());
}

int64_t Batches::Feed(int64_t n, Workspace& workspace) {
  if (const int64_t epoch = n / per_epoch();
      epoch != std::exchange(epoch_, epoch)) {
    std::iota(order_.begin(), order_.end(), 0);
    // The complement keeps these apart from the numbers that nets draw.
    const Random random = Random(~seed_.value_or(0)).Fork(epoch);
    for (int64_t i = 1; seed_ && i < rows(); ++i)
      std::swap(order_[i], order_[random.Below(i, i + 1)]);
  }
  const int64_t first = n % per_epoch() * batch_size_,
                count = std::min(batch_size_, rows() - first);
  for (const auto& [name, all] : data_) {
    Blob& blob = workspace.MutableBlob(name);
    blob.set_is_parameter(false);
    Tensor& batch = blob.mutable_tensor();
    batch.Reset({all.dtype(), all.shape().With(0, count)});
    const int64_t row_bytes = all.bytes() / rows();
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(
          static_cast<const char*>(all.raw()) + order_[first + i] * row_bytes,
          row_bytes, static_cast<char*>(batch.raw()) + i * row_bytes);
    }
  }
  return count;
}

}  // namespace doppio
