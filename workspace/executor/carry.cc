#include "doppio/workspace/executor/carry.h"

#include <utility>

namespace doppio::executor {

void Carry::Lend(Tensor view) {
  had_state_ = state_->is_tensor();
  own_ = std::exchange(state_->mutable_tensor(), std::move(view));
  borrower_ = Borrower::kState;
  // The run after this one writes there, and should not have to allocate.
  own_.Reserve(state_->tensor().bytes());
}

bool Carry::Extend(const Blob& input, const TensorType& type) {
  if (&input != state_ || borrower_ != Borrower::kNone) return false;
  Tensor& state = state_->mutable_tensor();
  state.Reserve(type.bytes());
  own_ = std::exchange(next_->mutable_tensor(),
                       Tensor::Borrow(type.dtype, type.shape, state.raw()));
  borrower_ = Borrower::kNext;
  return true;
}

void Carry::Commit() {
  const bool is_extended = borrower_ == Borrower::kNext;
  if (is_extended) state_->mutable_tensor().Reset(next_->tensor().type());
  Rollback();
  if (!is_extended)
    std::swap(state_->mutable_tensor(), next_->mutable_tensor());
}

void Carry::Rollback() {
  const Borrower borrower = std::exchange(borrower_, Borrower::kNone);
  if (borrower == Borrower::kNone) return;
  Blob& blob = borrower == Borrower::kState ? *state_ : *next_;
  blob.mutable_tensor() = std::move(own_);
  if (borrower == Borrower::kState && !had_state_) blob.Discard();
}

}  // namespace doppio::executor
