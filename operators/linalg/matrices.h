// What the operators on batches of matrices share.

#ifndef DOPPIO_OPERATORS_LINALG_MATRICES_H_
#define DOPPIO_OPERATORS_LINALG_MATRICES_H_

#include <cstdint>
#include <string_view>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::linalg {

// These throw, naming the input, unless it is [..., m, n], or [..., n, n].
void ExpectMatrices(const Shape& shape, std::string_view name);
kernels::Squares ExpectSquares(const Shape& shape, std::string_view name);

// The broadcast of the batches of the first two inputs, which are matrices.
Shape BatchOfBoth(const Shapes& s);
// Checks the inputs [..., n, n] and [..., n, m].
kernels::Systems ExpectSystems(const Shapes& s, std::string_view matrix_name,
                               std::string_view sides_name);
// Also sets the solution's shape.
kernels::Systems PrepareSystems(Shapes& s, std::string_view matrix_name);

// Null unless there is something to fill.
inline int32_t* InfoOrNull(Out<int32_t> info) {
  return info.wanted() && info.size() > 0 ? info.data() : nullptr;
}

// n^3 for each matrix, for counting multiply-adds.
inline double Cubes(kernels::Squares size) {
  return static_cast<double>(size.count) * size.n * size.n * size.n;
}

// The pieces of gradient rules.

enum Adjoints { kNeither, kFirst, kSecond };
Value Product(Builder& b, Value x, Value y, Adjoints adjoints);
Value Adjoint(Builder& b, Value x);
Value Scaled(Builder& b, Value x, double factor);
// Multiplies each row of X, or each matrix, by its entry of `factors`. Those
// may be real where X is complex.
Value ScaledRows(Builder& b, Value x, Value factors);
// With the diagonal.
Value Triangle(Builder& b, Value x, bool lower);
// The lower triangle, with half of the diagonal.
Value HalvedTriangle(Builder& b, Value x);

}  // namespace doppio::linalg

#endif  // DOPPIO_OPERATORS_LINALG_MATRICES_H_
