// Decompositions of one row-major matrix in the host's memory, in float,
// double, Complex64 and Complex128. They are Eigen's, work in double precision
// on one thread, and allocate. A matrix with an entry that is not finite gives
// results that are all NaN.

#ifndef DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_
#define DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_

#include <cstdint>

#include "doppio/core/dtype.h"

namespace doppio::kernels {

// A = V diag(w) V^H, from the lower triangle of the Hermitian A. The values
// ascend. The largest entry of each column of V is real and positive. `v` may
// be null.
template <class T>
void Eigh(int64_t n, const T* a, RealOf<T>* w, T* v);

// A = Q R, where A is m by n, k = min(m, n), Q is m by k with orthonormal
// columns, and R is k by n and upper triangular. R's diagonal is real and not
// negative.
template <class T>
void Qr(int64_t m, int64_t n, const T* a, T* q, T* r);

// A = U diag(s) Vh, where A is m by n, k = min(m, n), U is m by k and Vh is k
// by n. The values descend. The largest entry of each column of U is real and
// positive. `u` and `vh` may be null.
template <class T>
void Svd(int64_t m, int64_t n, const T* a, T* u, RealOf<T>* s, T* vh);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_
