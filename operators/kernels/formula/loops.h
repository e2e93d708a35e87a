// The instructions of a formula: one function over a block of elements.

#ifndef DOPPIO_OPERATORS_KERNELS_FORMULA_LOOPS_H_
#define DOPPIO_OPERATORS_KERNELS_FORMULA_LOOPS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/formula/expression.h"

namespace doppio::kernels {

inline constexpr int64_t kWidestVector = 64;

// A block of elements. One whose elements are all equal has a mask of 0, and
// only its first kWidestVector bytes are filled.
struct FormulaBlock {
  template <class T>
  T* At(int64_t byte) const {
    return reinterpret_cast<T*>(data + (byte & mask));
  }

  char* data;
  int64_t mask;
};

// It touches no more than `bytes` of each.
using Loop = void (*)(const FormulaBlock& a, const FormulaBlock& b,
                      const FormulaBlock& c, char* result, int64_t bytes);

// Null if that function is not vectorised for that type.
Loop VectorLoop(const Context& ctx, Function function, DType dtype);
int VectorBytes(const Context& ctx);
// For all the others that FunctionInfo::Takes.
Loop ScalarLoop(Function function, DType dtype);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FORMULA_LOOPS_H_
