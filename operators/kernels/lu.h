// LU factorization on the CPU, in the four types of linear algebra.

#ifndef DOPPIO_OPERATORS_KERNELS_LU_H_
#define DOPPIO_OPERATORS_KERNELS_LU_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// P A = L U in the place of the row-major A, by partial pivoting and within the
// caller's Launch. L's diagonal of ones is not stored. For each i in turn, row
// i changed places with row swaps[i]. A pivot of zero leaves NaN behind it.
template <class T>
void FactorLu(const Context& ctx, int64_t n, T* a, int64_t* swaps);

template <class T>
void SwapRows(T* __restrict x, T* __restrict y, int64_t count) {
#pragma omp simd
  for (int64_t j = 0; j < count; ++j) {
    const T old = x[j];
    x[j] = y[j];
    y[j] = old;
  }
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LU_H_
