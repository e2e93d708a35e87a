#ifndef DOPPIO_OPERATORS_MATMUL_MATRIX_LAYOUT_H_
#define DOPPIO_OPERATORS_MATMUL_MATRIX_LAYOUT_H_

#include <cstdint>

#include "doppio/core/shapes.h"
#include "doppio/core/view.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::matmul {

// How an operand of a product is read: rows by cols, stored as such or as its
// transpose.
struct MatrixLayout {
  // The bytes before a packed form that may be compact. They hold its type.
  static constexpr int64_t kHeader = 64;

  int64_t rows = 0, cols = 0;
  bool transposed = false;

  // The tensor as a matrix whose columns begin at `axis`, or its transpose.
  static MatrixLayout Of(const Shape& shape, int64_t axis, bool transposed) {
    const int64_t before = shape.First(axis).size(),
                  after = shape.From(axis).size();
    return transposed ? MatrixLayout{after, before, true}
                      : MatrixLayout{before, after};
  }

  Shape stored() const {
    return transposed ? Shape{cols, rows} : Shape{rows, cols};
  }

  template <class T>
  kernels::Matrix<T> At(T* data) const {
    return {data, rows, cols, transposed ? 1 : cols, transposed ? rows : 1};
  }

  // See compact_packing.h. Smaller weights come from a cache anyway. The host
  // reads the header, so it cannot lie in another device's memory.
  bool MayBeCompact(const Context& ctx, DType type) const {
    return ctx.device->is_host() && type == DType::kFloat32 &&
           rows * cols >= 96 << 10;
  }

  // Gives a product the packed form of its right side, if there is one.
  template <class T>
  void FindPacked(const Context& ctx, AnyIn b,
                  kernels::Product<T>& product) const {
    const char* packed = static_cast<const char*>(b.derived());
    if (!packed) return;
    product.packed_type = b.dtype();
    if (MayBeCompact(ctx, b.dtype())) {
      product.packed_type = *reinterpret_cast<const DType*>(packed);
      packed += kHeader;
    }
    product.packed_b = reinterpret_cast<const T*>(packed);
  }
};

// If the input, the right side of a real product with so many rows, is
// constant, has it packed once. Run then finds it by FindPacked,
// and must not read the input's own elements.
void PackIfConstant(Shapes& s, int input, int64_t rows,
                    const MatrixLayout& layout);

// The same for one of a narrow type, which it keeps.
void PackNarrowIfConstant(Shapes& s, int input, const MatrixLayout& layout);

}  // namespace doppio::matmul

#endif  // DOPPIO_OPERATORS_MATMUL_MATRIX_LAYOUT_H_
