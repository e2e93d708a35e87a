#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// A real matrix of order n with a diagonal and one beside it, and the room for
// its decomposition. The vectors have contiguous columns. Their data is null if
// they are not wanted, which changes no bit of the values.
template <class R>
struct TwoDiagonals {
  enum Kind {
    kSymmetric,        // It is right diag(values) right'.
    kUpperBidiagonal,  // It is left diag(values) right'.
  };

  Kind kind;
  int64_t n;
  double* values;  // They come in as the diagonal, and leave in no order.
  const double* beside;
  int64_t* order;  // Gets the indices of the values from the least up.
  // Of order n. But a bidiagonal matrix works with a last column of zeros, so
  // its `right` has one more row and column.
  Matrix<R> right, left;
};

// For float and double, within the caller's Launch. The entries must be finite,
// and far from overflow.
template <class R>
void DivideAndConquer(const Context& ctx, const TwoDiagonals<R>& problem);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_
