// The sequences that a RegionCall reads and writes a row at a time. Each is a
// tensor, or else a list of blobs if its rows differ and the loop is ragged.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_ROW_STACK_H_
#define DOPPIO_WORKSPACE_EXECUTOR_ROW_STACK_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "doppio/core/blob.h"

namespace doppio::executor {

// For a list, a vector of its length. `input` is for the message.
TensorType TypeOfRows(const Blob& sequence, int input);
// `row` is valid while the sequence does not change.
void LendRow(const Blob& sequence, int64_t index, Blob& row);

// Writes one output of a loop, again in each run. Rows that are alike allocate
// nothing unless there are more than before.
class RowStack {
 public:
  // Without a `count`, the rows must come in order. `port` is for messages.
  void Begin(Blob& output, size_t port, std::optional<int64_t> count,
             bool is_ragged);
  void Put(int64_t index, const Blob& row);
  // At least one row must have been put.
  void End();

 private:
  Tensor& stack() { return count_ ? output_->mutable_tensor() : growing_; }
  void MakeRoom(int64_t index, const TensorType& row);
  void BecomeList();

  Blob* output_ = nullptr;
  size_t port_ = 0;
  std::optional<int64_t> count_;
  bool is_ragged_ = false;
  int64_t begin_ = 0, end_ = 0;  // The rows that have been put.
  TensorType row_type_;
  Tensor growing_;  // With room to spare, while the count is unknown.
  std::shared_ptr<std::deque<Blob>> list_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_ROW_STACK_H_
