#ifndef DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_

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

  // Has this run read `view`, which borrows, in place of the state.
  void Lend(Tensor view);

  // For a result that begins with the elements of `input`. If that is the
  // state, makes `next` a longer view of the state's buffer, which may move.
  bool Extend(const Blob& input, const TensorType& type);

  // Neither throws.
  void Commit();
  void Rollback();

 private:
  enum class Borrower { kNone, kState, kNext };

  Blob *state_, *next_;
  Borrower borrower_ = Borrower::kNone;
  Tensor own_;  // The borrower's, meanwhile.
  bool had_state_ = false;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CARRY_H_
