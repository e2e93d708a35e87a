// Chooses the loop whose iterations become the lanes of vectors.

#ifndef DOPPIO_WORKSPACE_COMPILE_VECTOR_AXIS_H_
#define DOPPIO_WORKSPACE_COMPILE_VECTOR_AXIS_H_

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

inline constexpr int kNoAxis = -1;

// One of the nest's axes. None if it is faster to take vectors along its
// reductions, or it cannot take any. With `may_relayout`, its result can be
// stored in any order.
int VectorAxisOf(const Program& program, const Statement& nest,
                 bool may_relayout);

// The same for the axes of a reduction, in a nest that has `iterations` and no
// vectors.
int VectorAxisOf(const Program& program, Expr reduction, double iterations);

// Whether it pays to copy the elements that a load reads into the order of its
// loops, if those have so many iterations. A constant is copied beforehand.
bool IsWorthPacking(const Program& program, Expr load, double iterations);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_VECTOR_AXIS_H_
