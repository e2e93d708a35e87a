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

// Checks the inputs [..., n, n] and [..., n, m], and sets the solution's shape.
kernels::Systems PrepareSystems(Shapes& s, std::string_view matrix_name);

// n^3 for each matrix, for counting multiply-adds.
inline double Cubes(kernels::Squares size) {
  return static_cast<double>(size.count) * size.n * size.n * size.n;
}

// The pieces of gradient rules.

enum Adjoints { kNeither, kFirst, kSecond };
Value Product(Builder& b, Value x, Value y, Adjoints adjoints);
Value Negative(Builder& b, Value x);
// With the diagonal.
Value Triangle(Builder& b, Value x, bool lower);

}  // namespace doppio::linalg

#endif  // DOPPIO_OPERATORS_LINALG_MATRICES_H_
