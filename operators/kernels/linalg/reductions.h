// Reflections from both sides, which leave a real matrix of two diagonals. A's
// columns are contiguous, its largest entry is near 1, and it is overwritten.
// They work within the caller's Launch.

#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_REDUCTIONS_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_REDUCTIONS_H_

#include "doppio/operators/kernels/linalg/reflectors.h"

namespace doppio::kernels {

// A = Q T Q^H, for a symmetric tridiagonal T. Of the Hermitian A it reads the
// lower triangle, and the whole of each square of kColumnBlock on the diagonal.
// Q's V is all but the last of A's columns.
template <class T>
void Tridiagonalize(const Context& ctx, const Matrix<T>& a, Reflectors<T>& q,
                    double* diagonal, double* beside);

// A = Q B P^H, for an upper bidiagonal B. A is m by n and not wide. Q's V is A,
// and P's is `right`, of n by n - 1.
template <class T>
void Bidiagonalize(const Context& ctx, const Matrix<T>& a, Reflectors<T>& q,
                   const Matrix<T>& right, Reflectors<T>& p, double* diagonal,
                   double* beside);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_REDUCTIONS_H_
