#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_

#include "doppio/core/context.h"
#include "doppio/operators/kernels/cholesky.h"

namespace doppio::kernels {

// Tells from the square R of each QR whether the columns that were factored are
// dependent to working precision: whether, at unit length, they have a singular
// value that rounding could explain. Those that are not finite are not.
template <class T>
void FindDependentColumns(const Context& ctx, Squares size, const T* r,
                          bool* dependent);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_COLUMN_RANK_H_
