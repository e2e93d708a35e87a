// Cholesky factorization of a batch of matrices, in float, double, Complex64
// and Complex128. Matrices are row-major and follow one another without gaps.
// Only lower triangles are read, and no matrix's values reach another's result.

#ifndef DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_
#define DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"

namespace doppio::kernels {

// `count` matrices of n by n.
struct Squares {
  int64_t count = 0, n = 0;
};

// A = L L^H, with zeros above L's diagonal. `a` may be `l`. Returns whether
// every pivot was positive and finite. A matrix's first bad pivot leaves the
// first entry of its diagonal that is not positive and finite.
template <class T>
[[nodiscard]] bool Cholesky(const Context& ctx, Squares size, const T* a, T* l);

// dA = (S + S^H) / 2, exactly Hermitian, where S = L^-H Phi(L^H dL) L^-1 and
// Phi keeps the lower triangle and halves the diagonal. `dl` may be `da`.
template <class T>
void CholeskyGradient(const Context& ctx, Squares size, const T* l, const T* dl,
                      T* da);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_
