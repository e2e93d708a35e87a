#include "doppio/operators/linalg/decompositions.h"

#include <algorithm>

namespace doppio::linalg {

Sizes::Sizes(const Shape& a) {
  ExpectMatrices(a, "A");
  batch = a.First(-2);
  m = a[-2];
  n = a[-1];
  k = std::min(m, n);
}

Sizes Sizes::OfFactors(const Shapes& s, int left, int right) {
  ExpectMatrices(s.input(left), "the left factor");
  ExpectMatrices(s.input(right), "the right factor");
  const Sizes size(s.input(left).With(-1, s.input(right)[-1]));
  s.ExpectInput(left, size.Of(size.m, size.k));
  s.ExpectInput(right, size.Of(size.k, size.n));
  return size;
}

Sample Separated(const Shape& shape) {
  return Uniform(shape, -0.3, 0.3).Then([](Tensor& a) {
    const int64_t m = a.shape()[-2], n = a.shape()[-1], k = std::min(m, n);
    double* const parts = static_cast<double*>(a.raw());
    // Large and small entries alternate, so that sorting has work to do.
    for (int64_t e = 0; e < a.size(); e += m * n) {
      for (int64_t i = 0; i < k; ++i) {
        const int64_t at = (e + i * (n + 1)) * (IsComplex(a.dtype()) ? 2 : 1);
        parts[at] +=
            (i % 3 == 1 ? -2 : 2) * (i % 2 == 0 ? k - i / 2 : 1 + i / 2);
      }
    }
  });
}

Value GradientIfAny(GradientBuilder& g, int output) {
  return g.has_output_grad(output) ? g.output_grad(output) : Value();
}

Value OrZeros(Builder& b, Value x, Value like) {
  return x ? x : b.Op("FillLike", {like});
}

Value OverPairs(Builder& b, std::string_view term, Value values, Value u,
                Value vh) {
  const auto ones_like = [&](Value x) {
    return b.Op("FillLike", {b.Op("Real", {x})}, {{"value", 1.0}});
  };
  const auto along_rows = [&](const char* type, Value x) {
    return b.Op(type, {x}, {{"axes", {-1}}});
  };
  const Value ones = ones_like(Product(b, u, u, kFirst));
  const Value rows = ScaledRows(b, ones, values), columns = Adjoint(b, rows);
  // The margin is the kernels' RoundingMargin. A sum is sure to lose a term of
  // a quarter of epsilon, whatever the type.
  const Value inverses =
      b.Formula(fmt::format("a, b, top, m, n, eye -> t = {}; "
                            "margin = 4 + 3 * sqrt(min(max(m, n), 4096)); "
                            "eye > 0 && t == 0 ? 0 : top + abs(t) / (4 * "
                            "margin) == top ? nan : 1 / t",
                            term),
                {rows, columns, along_rows("ReduceMax", b.Op("Abs", {columns})),
                 along_rows("ReduceSum", ones_like(Adjoint(b, u))),
                 along_rows("ReduceSum", ones_like(vh)), b.Op("Eye", {ones})});
  return b.Op("CastLike", {inverses, u});
}

Value WithPhaseGradient(Builder& b, Value u, Value du, Value turns) {
  const Value rows = b.Op("Real", {Adjoint(b, u)});
  const Value weights =
      b.Formula("x, top -> x == top ? 0.5 / top : 0",
                {rows, b.Op("ReduceMax", {rows}, {{"axes", {-1}}})});
  // Written so, it is 0 for real numbers.
  const Value twice =
      b.Op("MatrixDiagPart", {b.Op("Sub", {turns, Adjoint(b, turns)})});
  return b.Op(
      "Add",
      {du, Adjoint(b, ScaledRows(b, b.Op("CastLike", {weights, u}), twice))});
}

}  // namespace doppio::linalg
