// Whole batches as operands, for the kernels that are formulas of matrices.

#ifndef DOPPIO_OPERATORS_KERNELS_LINALG_STACKS_H_
#define DOPPIO_OPERATORS_KERNELS_LINALG_STACKS_H_

#include <cstdint>

#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// Row-major matrices that lie `step` apart, or their adjoints.
template <class T>
struct Stack {
  const T* data;
  int64_t rows, cols;
  int64_t step = rows * cols;
  bool adjoint = false;

  Stack h() const { return {data, rows, cols, step, !adjoint}; }
  Matrix<const T> first() const {
    const Matrix<const T> stored{data, rows, cols};
    return adjoint ? stored.t() : stored;
  }
};

// C = A B for `count` matrices of each. Those of C follow one another.
template <class T>
[[gnu::noinline]] void MultiplyStacks(const Context& ctx, int64_t count,
                                      const Stack<T>& a, const Stack<T>& b,
                                      T* c) {
  const Matrix<T> result{c, a.first().rows, b.first().cols};
  const int64_t size = result.rows * result.cols;
  if (count * size == 0) return;
  cpu::BroadcastGemm<T>(ctx, {a.first(), b.first(), result},
                        {{{count, a.step, b.step, size}}},
                        {a.adjoint, b.adjoint});
}

// Calls body(i) for each matrix, for work of a few steps on each of its
// `elements`.
template <class Body>
void ForEachMatrix(const Context& ctx, int64_t count, int64_t elements,
                   const Body& body) {
  ForRanges(ctx, count, 1, 5 + elements, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) body(i);
  });
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINALG_STACKS_H_
