#ifndef DOPPIO_OPERATORS_KERNELS_LU_LANES_H_
#define DOPPIO_OPERATORS_KERNELS_LU_LANES_H_

#include <cstdint>

#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels::internal {

// MatrixSolve for as many of the first systems as suit the vector lanes, in
// float or double. Returns how many that was.
template <class T>
int64_t SolveInLanes(const Context& ctx, const Systems& systems, bool adjoint,
                     const T* a, const T* b, T* x);

}  // namespace doppio::kernels::internal

#endif  // DOPPIO_OPERATORS_KERNELS_LU_LANES_H_
