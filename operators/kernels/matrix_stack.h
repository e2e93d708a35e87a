#ifndef DOPPIO_OPERATORS_KERNELS_MATRIX_STACK_H_
#define DOPPIO_OPERATORS_KERNELS_MATRIX_STACK_H_

#include <array>
#include <cstdint>
#include <span>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// The shape that Transpose gives with these axes. None stands for no change.
Shape Permuted(const Shape& shape, std::span<const int64_t> axes);

// A row-major tensor, read where it lies as a numbered list of matrices: the
// last two axes of what a transpose or a broadcast would make of it.
class MatrixStack {
 public:
  MatrixStack() = default;
  // Of Permuted(shape, axes), which has at least two axes.
  explicit MatrixStack(const Shape& shape, std::span<const int64_t> axes = {});
  // Of a tensor of that shape as it broadcasts to `whole`.
  static MatrixStack Broadcasting(const Shape& shape, const Shape& whole);

  // The list with each matrix so many times in a row.
  [[nodiscard]] MatrixStack Repeated(int64_t times) const;

  int64_t count() const { return count_; }
  int64_t rows() const { return rows_.extent; }
  int64_t cols() const { return cols_.extent; }
  // Whether Gemm can read its matrices.
  bool has_unit_stride() const {
    return rows_.stride == 1 || cols_.stride == 1;
  }

  int64_t Offset(int64_t index) const {
    int64_t offset = 0;
    for (int i = 0; i < depth_; index /= loops_[i++].extent)
      offset += index % loops_[i].extent * loops_[i].stride;
    return offset;
  }
  // Its strides may be any, and are 0 along an axis that is broadcast.
  template <class T>
  Matrix<T> At(T* data, int64_t index) const {
    return {data + Offset(index), rows_.extent, cols_.extent, rows_.stride,
            cols_.stride};
  }

 private:
  struct Axis {
    int64_t extent = 0, stride = 0;
  };

  // Takes the axes one by one, from the last to the first.
  void Prepend(int place, Axis axis);

  Axis rows_, cols_;
  std::array<Axis, Shape::kMaxRank> loops_;  // The innermost first.
  int depth_ = 0;
  int64_t count_ = 1;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_MATRIX_STACK_H_
