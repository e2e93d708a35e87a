#include "doppio/workspace/executor/carry.h"

#include <algorithm>
#include <utility>

namespace doppio::executor {

void Carry::Lend(Tensor view) {
  had_state_ = state_->is_tensor();
  own_ = std::exchange(state_->mutable_tensor(), std::move(view));
  borrower_ = Borrower::kState;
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

void Carry::MakeRoom() {
  if (borrower_ == Borrower::kNext) return;
  const bool has_state = state_->is_tensor();
  Tensor& state = state_->mutable_tensor();
  if (!has_state) state_->Discard();
  Tensor& next = next_->mutable_tensor();
  const int64_t bytes = std::max(state.bytes(), next.bytes());
  (borrower_ == Borrower::kState ? own_ : state).Reserve(bytes);
  next.Reserve(bytes);
}

void Carry::Commit() {
  if (borrower_ == Borrower::kNext) {
    state_->mutable_tensor().Reset(next_->tensor().type());
    EndLoan();
  } else {
    EndLoan();
    std::swap(state_->mutable_tensor(), next_->mutable_tensor());
  }
  stale_version_ = next_->version();
}

void Carry::Rollback() {
  EndLoan();
  stale_version_ = next_->version();
}

void Carry::EndLoan() {
  const Borrower borrower = std::exchange(borrower_, Borrower::kNone);
  if (borrower == Borrower::kNone) return;
  Blob& blob = borrower == Borrower::kState ? *state_ : *next_;
  blob.mutable_tensor() = std::move(own_);
  if (borrower == Borrower::kState && !had_state_) blob.Discard();
}

}  // namespace doppio::executor
