#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// The share of a matrix's size by which rounding may move a singular value or
// an eigenvalue, given its longer side. Sums of equal terms round all one way,
// and come closest. They are cut into runs, so the error stops growing.
template <class R>
R RoundingMargin(int64_t length) {
  return (4 + 3 * std::sqrt(std::min<R>(length, 4096))) *
         std::numeric_limits<R>::epsilon();
}

// Tells from the square R of each QR whether the columns that were factored are
// dependent to working precision: whether, at unit length, they have a singular
// value that rounding could explain. Those that are not finite are not. `size`
// is that of Q.
template <class T>
void FindDependentColumns(const Context& ctx, Matrices size, const T* r,
                          bool* dependent);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_
