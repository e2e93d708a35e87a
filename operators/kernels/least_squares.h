#ifndef DOPPIO_OPERATORS_KERNELS_LEAST_SQUARES_H_
#define DOPPIO_OPERATORS_KERNELS_LEAST_SQUARES_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {

// The problems min |A X - B|, or those of A^H. A is `rows` by `cols`, and B has
// `sides` columns. Matrices are row-major and follow one another without gaps.
struct LeastSquaresProblems {
  Systems batches;  // Of 1 by 1, so that an offset is an index.
  int64_t rows = 0, cols = 0, sides = 0;
  bool adjoint = false;
};

// On the CPU, in the four types of linear algebra. Of several solutions it
// gives the least. `residual` gets B - A X, unless it is null. Throws if a
// matrix lacks full rank, unless there is `info`. That gets 1 for each such
// problem, whose results are then NaN, and 0 for the others.
template <class T>
void LeastSquares(const Context& ctx, const LeastSquaresProblems& problems,
                  const T* a, const T* b, T* x, T* residual, int32_t* info);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LEAST_SQUARES_H_
