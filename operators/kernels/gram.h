// The parts of the CPU's Gram, which takes half of Gemm's arithmetic.

#ifndef DOPPIO_OPERATORS_KERNELS_GRAM_H_
#define DOPPIO_OPERATORS_KERNELS_GRAM_H_

#include <cstdint>

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

namespace internal {
// C = scale X' X, row-major and exactly symmetric, in float or double.
template <class T>
void RealGram(const Context& ctx, const Matrix<const T>& x, T scale, T* c);

// The rows [begin, end) of a square, row-major C, on one thread. Right of the
// diagonal it may write anything, but not from column `end` on.
template <class T>
void GemmLower(const Context& ctx, const Product<T>& product, int64_t begin,
               int64_t end);
}  // namespace internal

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GRAM_H_
