#ifndef DOPPIO_OPERATORS_KERNELS_LU_LANES_H_
#define DOPPIO_OPERATORS_KERNELS_LU_LANES_H_

#include <cstdint>

#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels::internal {

// How many of the first systems suit the vector lanes, in float or double.
template <class T>
int64_t SystemsInLanes(const Context& ctx, const Systems& systems);

// MatrixSolve for those. Returns how many they were.
template <class T>
int64_t SolveInLanes(const Context& ctx, const Systems& systems, bool adjoint,
                     const T* a, const T* b, T* x, int32_t* info);

// For a system whose factors have failed the test of lu_condition.h, after its
// X is written: throws, or fills `info` and X. A matrix that is not finite is
// not called singular, and keeps what the arithmetic made of it.
template <class T>
void RejectSystem(const Systems& systems, int64_t system, const T* a, T* x,
                  int32_t* info);

}  // namespace doppio::kernels::internal

#endif  // DOPPIO_OPERATORS_KERNELS_LU_LANES_H_
