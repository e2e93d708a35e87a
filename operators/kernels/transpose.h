#ifndef DOPPIO_OPERATORS_KERNELS_TRANSPOSE_H_
#define DOPPIO_OPERATORS_KERNELS_TRANSPOSE_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// Writes element (i, j) of a matrix to place (j, i). The strides are those of
// the rows. It moves bits, so that it serves any type of T's size. It uses one
// thread, within the caller's Launch.
template <class T>
using Transposer = void (*)(int64_t rows, int64_t cols, const T* from,
                            int64_t from_stride, T* to, int64_t to_stride);

// For float and double.
template <class T>
Transposer<T> TransposerFor(const Context& ctx);

// Copies between matrices of any two layouts, in the four types of linear
// algebra, on one thread.
template <class T>
void CopyMatrix(const Context& ctx, const Matrix<const T>& from,
                const Matrix<T>& to);

// The extent of a block that stays in the L1 cache while its lines are used up,
// given the matrix's other extent.
constexpr int64_t TransposedBlockSide(int64_t other) {
  return other <= 4 ? 1024 : other <= 16 ? 256 : 64;
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_TRANSPOSE_H_
