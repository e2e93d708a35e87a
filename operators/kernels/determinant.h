#ifndef DOPPIO_OPERATORS_KERNELS_DETERMINANT_H_
#define DOPPIO_OPERATORS_KERNELS_DETERMINANT_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/cholesky.h"

namespace doppio::kernels {

// det A = fraction * 2^exponent, so that it cannot overflow. The fraction is
// near 1 in size, or 0 if a pivot is, or NaN if an entry is not finite. It is
// by LU with partial pivoting, on the CPU and in the four types of linear
// algebra.
template <class T>
void Determinants(const Context& ctx, Squares size, const T* a, T* fraction,
                  RealOf<T>* exponent);

namespace internal {
// Does as many of the first as suit the vector lanes, and returns how many.
template <class T>
int64_t DeterminantsInLanes(const Context& ctx, Squares size, const T* a,
                            T* fraction, RealOf<T>* exponent);
}  // namespace internal

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DETERMINANT_H_
