// What Eigh, QR and SVD share.

#ifndef DOPPIO_OPERATORS_LINALG_DECOMPOSITIONS_H_
#define DOPPIO_OPERATORS_LINALG_DECOMPOSITIONS_H_

#include <cstdint>
#include <string_view>

#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/linalg/matrices.h"

namespace doppio::linalg {

// A batch of m by n matrices, where k = min(m, n).
struct Sizes {
  Sizes() = default;
  explicit Sizes(const Shape& a);
  // Of the product of these two inputs, which must be its thin factors.
  static Sizes OfFactors(const Shapes& s, int left, int right);

  Shape Of(int64_t rows, int64_t cols) const {
    return batch.Append(rows).Append(cols);
  }
  kernels::Matrices matrices() const {
    return {k > 0 ? batch.size() : 0, m, n};
  }
  kernels::Squares squares() const { return {matrices().count, n}; }
  // A small multiple of this is each decomposition's work.
  double Volume() const { return 1.0 * batch.size() * m * n * k; }

  Shape batch;
  int64_t m = 0, n = 0, k = 0;
};

// Matrices whose values are apart from each other and from 0, so that their
// vectors are well conditioned.
Sample Separated(const Shape& shape);

// The gradient of an output, or none if none arrives.
Value GradientIfAny(GradientBuilder& g, int output);
Value OrZeros(Builder& b, Value x, Value like);

// The matrix of 1 / term, where that is a formula of a = values[i] and
// b = values[j]. It is NaN where the term is lost in the rounding of the
// values, but 0 on the diagonal if it is a difference. `u` and `vh` are the
// factors that go with the values.
Value OverPairs(Builder& b, std::string_view term, Value values, Value u,
                Value vh);

// dU, with what it gains because the phase of each column of U follows that
// column's largest entry. The gradients by those phases are the imaginary parts
// of the diagonal of `turns`.
Value WithPhaseGradient(Builder& b, Value u, Value du, Value turns);

}  // namespace doppio::linalg

#endif  // DOPPIO_OPERATORS_LINALG_DECOMPOSITIONS_H_
