#include "doppio/operators/kernels/matrix_stack.h"

namespace doppio::kernels {

Shape Permuted(const Shape& shape, std::span<const int64_t> axes) {
  if (axes.empty()) return shape;
  std::array<int64_t, Shape::kMaxRank> extents;
  for (size_t i = 0; i < axes.size(); ++i) extents[i] = shape[axes[i]];
  return Shape(std::span(extents).first(axes.size()));
}

void MatrixStack::Prepend(int place, Axis axis) {
  if (place < 2) {
    (place == 0 ? cols_ : rows_) = axis;
  } else if (axis.extent != 1) {
    loops_[depth_++] = axis;
    count_ = CheckedMul(count_, axis.extent);
  }
}

MatrixStack::MatrixStack(const Shape& shape, std::span<const int64_t> axes) {
  std::array<int64_t, Shape::kMaxRank> strides;
  int64_t stride = 1;
  for (int i = shape.rank(); i-- > 0;) {
    strides[i] = stride;
    if (shape.size() > 0) stride *= shape[i];
  }
  for (int i = shape.rank(); i-- > 0;) {
    const int axis = axes.empty() ? i : shape.Axis(axes[i]);
    Prepend(shape.rank() - 1 - i, {shape[axis], strides[axis]});
  }
  if (cols_.extent == 1) cols_.stride = 1;
}

MatrixStack MatrixStack::Broadcasting(const Shape& shape, const Shape& whole) {
  MatrixStack stack;
  int64_t stride = shape.size() > 0;
  for (int place = 0; place < whole.rank(); ++place) {
    const int64_t own = place < shape.rank() ? shape[-1 - place] : 1;
    stack.Prepend(place, {whole[-1 - place], own == 1 ? 0 : stride});
    stride *= own;
  }
  if (stack.cols_.extent == 1) stack.cols_.stride = 1;
  return stack;
}

MatrixStack MatrixStack::Repeated(int64_t times) const {
  MatrixStack stack = *this;
  stack.depth_ = 0;
  stack.count_ = 1;
  stack.Prepend(2, {times, 0});
  for (int i = 0; i < depth_; ++i) stack.Prepend(2, loops_[i]);
  return stack;
}

}  // namespace doppio::kernels
