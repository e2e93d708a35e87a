#include "doppio/workspace/executor/row_stack.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::executor {
namespace {

using RowList = std::deque<Blob>;

Tensor BorrowRow(const Tensor& stack, int64_t index) {
  const TensorType row = {stack.dtype(), stack.shape().From(1)};
  char* const first = static_cast<char*>(const_cast<void*>(stack.raw()));
  return Tensor::Borrow(row.dtype, row.shape, first + index * row.bytes(),
                        stack.memory());
}

}  // namespace

TensorType TypeOfRows(const Blob& sequence, int input) {
  if (const RowList* list = sequence.object<RowList>())
    return {DType::kFloat32, {std::ssize(*list)}};
  DOPPIO_ENFORCE(sequence.is_tensor(), "its input {} holds no tensor", input);
  return sequence.tensor().type();
}

void LendRow(const Blob& sequence, int64_t index, Blob& row) {
  if (sequence.is_tensor()) {
    row.mutable_tensor() = BorrowRow(sequence.tensor(), index);
  } else {
    row.Clear();  // It may still borrow.
    row = (*sequence.object<RowList>())[index];
  }
}

void RowStack::Begin(Blob& output, size_t port, std::optional<int64_t> count,
                     bool is_ragged) {
  output_ = &output;
  port_ = port;
  count_ = count;
  is_ragged_ = is_ragged;
  begin_ = end_ = 0;
  list_.reset();
}

void RowStack::MakeRoom(int64_t index, const TensorType& row) {
  const int64_t room = growing_.shape()[0];
  if (begin_ == end_) {
    row_type_ = row;
    const int64_t rows = count_.value_or(std::max<int64_t>(room, 1));
    stack().Reset({row.dtype, Shape{rows}.Concat(row.shape)});
  } else if (!count_ && index == room) {
    Tensor longer(row.dtype, growing_.shape().With(0, 2 * room));
    CopyBytes(HostMemory(), growing_.raw(), HostMemory(), longer.raw(),
              growing_.bytes());
    growing_ = std::move(longer);
  }
}

void RowStack::BecomeList() {
  list_ = std::make_shared<RowList>(count_.value_or(end_));
  for (int64_t i = begin_; i < end_; ++i)
    (*list_)[i].mutable_tensor() = BorrowRow(stack(), i).To(HostMemory());
}

void RowStack::Put(int64_t index, const Blob& row) {
  DOPPIO_ENFORCE(!row.empty(), ErrorCode::kNotFound,
                 "an If or a While has left its output {} unwritten", port_);
  const bool is_alike =
      row.is_tensor() && (begin_ == end_ || row.tensor().type() == row_type_);
  if (!list_ && !is_alike) {
    DOPPIO_ENFORCE(is_ragged_,
                   "the rows of its output {} must be alike to be stacked, but "
                   "this one is {} after {}",
                   port_, row.tensor().type().ToString(), row_type_.ToString());
    BecomeList();
  }
  if (list_) {
    if (index == std::ssize(*list_)) list_->emplace_back();
    (*list_)[index] = row;
    return;
  }
  const Tensor& tensor = row.tensor();
  MakeRoom(index, tensor.type());
  CopyBytes(tensor.memory(), tensor.raw(), HostMemory(),
            BorrowRow(stack(), index).raw(), tensor.bytes());
  begin_ = begin_ == end_ ? index : std::min(begin_, index);
  end_ = std::max(end_, index + 1);
}

void RowStack::End() {
  if (list_) return output_->SetObject(std::move(list_));
  if (count_) return;
  Tensor& output = output_->mutable_tensor();
  output.Reset({growing_.dtype(), growing_.shape().With(0, end_)});
  CopyBytes(HostMemory(), growing_.raw(), HostMemory(), output.raw(),
            output.bytes());
}

}  // namespace doppio::executor
