#ifndef DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_

#include <cstdint>

#include "doppio/core/blob.h"

namespace doppio::executor {

// State that passes from an output of one run to an input of the next, with no
// copy. The net only reads `state` and only writes `next`, so the state is
// intact until Commit. Each run must end in Commit or Rollback.
class Carry {
 public:
  // The blobs must outlive it.
  Carry(Blob& state, Blob& next) : state_(&state), next_(&next) {}

  Blob& state() const { return *state_; }
  const Blob& next() const { return *next_; }
  // Whether this run has written a tensor there, as a branch may fail to.
  bool has_next() const {
    return next_->is_tensor() && next_->version() != stale_version_;
  }

  // Has this run read `view`, which borrows, in place of the state.
  void Lend(Tensor view);

  // For a result that begins with the elements of `input`. If that is the
  // state, makes `next` a longer view of the state's buffer, which may move.
  bool Extend(const Blob& input, const TensorType& type);

  // Makes both buffers large enough for both tensors, so that the same run
  // allocates nothing whichever way round they are. It needs has_next().
  void MakeRoom();

  // Neither throws. Commit needs has_next().
  void Commit();
  void Rollback();

 private:
  enum class Borrower { kNone, kState, kNext };

  void EndLoan();

  Blob *state_, *next_;
  Borrower borrower_ = Borrower::kNone;
  Tensor own_;  // The borrower's, meanwhile.
  bool had_state_ = false;
  uint64_t stale_version_ = 0;  // Of `next`, when the last run ended.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_
