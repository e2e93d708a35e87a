#ifndef DOPPIO_OPERATORS_KERNELS_MATRIX_EXPONENTIAL_H_
#define DOPPIO_OPERATORS_KERNELS_MATRIX_EXPONENTIAL_H_

#include "doppio/core/context.h"
#include "doppio/operators/kernels/cholesky.h"

namespace doppio::kernels {

// On the CPU, in the four types of linear algebra. A matrix with an entry that
// is not finite gives NaN, and no matrix's values reach another's result.

// Y = exp(A).
template <class T>
void MatrixExp(const Context& ctx, Squares size, const T* a, T* y);

// dA is the derivative of exp at A^H in the direction dY.
template <class T>
void MatrixExpGradient(const Context& ctx, Squares size, const T* a,
                       const T* dy, T* da);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_MATRIX_EXPONENTIAL_H_
