// Decompositions of batches of matrices on the CPU, in float, double, Complex64
// and Complex128. Matrices are row-major and follow one another without gaps.
// One with an entry that is not finite gives results that are all NaN, and no
// matrix's values reach another's result.

#ifndef DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_
#define DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_

#include <cstdint>
#include <limits>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// A = V diag(w) V^H, from the lower triangle of the Hermitian A. The values
// ascend. The largest entry of each column of V is real and positive. `v` may
// be null.
template <class T>
void Eigh(const Context& ctx, Squares size, const T* a, RealOf<T>* w, T* v);

// A = Q R, where A is m by n, k = min(m, n), Q is m by k with orthonormal
// columns, and R is k by n and upper triangular. R's diagonal is real and not
// negative. `q` may be null.
template <class T>
void Qr(const Context& ctx, Matrices size, const T* a, T* q, T* r);

// A = U diag(s) Vh, where A is m by n, k = min(m, n), U is m by k and Vh is k
// by n. The values descend. The largest entry of each column of U is real and
// positive. `u` and `vh` may be null.
template <class T>
void Svd(const Context& ctx, Matrices size, const T* a, T* u, RealOf<T>* s,
         T* vh);

// The backward passes. A null gradient of a result stands for zeros that
// nothing reads. Where the results do not tell the derivative, as
// linear-algebra.md describes, that matrix's dA is all NaN.

template <class T>
void EighGradient(const Context& ctx, Squares size, const RealOf<T>* w,
                  const T* v, const RealOf<T>* dw, const T* dv, T* da);

template <class T>
void QrGradient(const Context& ctx, Matrices size, const T* q, const T* r,
                const T* dq, const T* dr, T* da);

template <class T>
struct SvdFactors {
  const T* u;
  const RealOf<T>* s;
  const T* vh;
};

// `of_product` promises that U and Vh are read only as U Vh.
template <class T>
void SvdGradient(const Context& ctx, Matrices size, SvdFactors<T> factors,
                 SvdFactors<T> gradients, bool of_product, T* da);

namespace internal {
// Each does as many of the first matrices as suit the vector lanes, and returns
// how many that was.
template <class T>
int64_t EighInLanes(const Context& ctx, Squares size, const T* a, RealOf<T>* w,
                    T* v);
template <class T>
int64_t QrInLanes(const Context& ctx, Matrices size, const T* a, T* q, T* r);
template <class T>
int64_t SvdInLanes(const Context& ctx, Matrices size, const T* a, T* u,
                   RealOf<T>* s, T* vh);

// In a column whose largest entry was near 1, a part with a smaller sum of
// squares counts as zero. Subnormal squares would spoil a reflection.
template <class R>
inline constexpr R kLeastSquare =
    std::numeric_limits<R>::min() / std::numeric_limits<R>::epsilon();
}  // namespace internal

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DECOMPOSITIONS_H_
