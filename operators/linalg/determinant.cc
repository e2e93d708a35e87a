// Determinants of any square matrices.

#include "doppio/operators/kernels/determinant.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

// Laplace's expansion. A minor has the first rows, and a set of columns.
Complex128 ExpandedDeterminant(const PlainMatrix& a) {
  const int64_t n = a.rows();
  DOPPIO_ENFORCE(n <= 24, "the reference takes orders up to 24, got {}", n);
  std::vector<Complex128> minors(size_t{1} << n);
  minors[0] = 1;
  for (size_t set = 1; set < minors.size(); ++set) {
    for (int64_t j = 0; j < n; ++j) {
      if (!(set >> j & 1)) continue;
      const Complex128 term =
          a(std::popcount(set) - 1, j) * minors[set ^ size_t{1} << j];
      minors[set] += std::popcount(set >> j) % 2 == 1 ? term : -term;
    }
  }
  return minors.back();
}

struct Det {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.Doc(
         "The determinant, by LU with partial pivoting in double precision. "
         "Its gradient needs the inverse, so that is an error for a singular "
         "matrix.")
        .Input("A", "[..., n, n]")
        .Output("Y", "[...]");
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    s.SetOutput(0, s.input(0).First(-2));
    s.SetMultiplyAdds(Cubes(size) / 3);
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> y) const {
    const Scratch<double> wide(a.size()), fractions(y.size()),
        exponents(y.size());
    std::copy_n(a.data(), a.size(), wide.data());
    kernels::Determinants(ctx, size, wide.data(), fractions.data(),
                          exponents.data());
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = std::scalbln(fractions[i], std::lround(exponents[i]));
    }
  }

  void Gradient(GradientBuilder& g) const {
    const Value inverse = g.Op("MatrixInverse", {g.input(0)});
    g.SetInputGrad(0, ScaledRows(g, Adjoint(g, inverse),
                                 g.Op("Mul", {g.output_grad(0), g.output(0)})));
  }

  void Reference(In<double> a, Result<double> y) const {
    y.Resize(a.shape().First(-2));
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = ExpandedDeterminant(PlainMatrix(a, i)).real();
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 9);
    s.Add("needs pivoting", {Given({2, 2}, {0, 2, 3, 1})})
        .Gives({Given({}, {-6})});
    s.Add("batch", {WellConditioned({2, s.Size(0, 5), n, n})});
    s.Add("not square", {Normal({2, 3})}).Fails("n, n]");
  }
};

struct SLogDet {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.Doc(
         "The determinant as sign * exp(log), which does not overflow, by LU "
         "with "
         "partial pivoting. A pivot of zero gives 0 and -inf. The gradient is "
         "NaN "
         "for a matrix that is singular to working precision.")
        .Input("A", "[..., n, n]")
        .Output("sign", "[...], of A's type and of modulus 1 or 0.")
        .Output("log", "[...], real.");
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    for (const int i : {0, 1}) s.SetOutput(i, s.input(0).First(-2));
    s.SetMultiplyAdds(Cubes(size) / 3);
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> sign, Out<RealOf<T>> log) const {
    kernels::Determinants(ctx, size, a.data(), sign.data(), log.data());
    ParallelFor(ctx, size.count, 8, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const RealOf<T> modulus = kIsComplex<T> ? std::sqrt(std::norm(sign[i]))
                                                : std::abs(std::real(sign[i]));
        log[i] = std::log(double{modulus}) + log[i] * std::numbers::ln2;
        if (modulus != 0) sign[i] /= modulus;
      }
    });
  }

  // dA = (dlog + i Im(conj(sign) dsign)) A^-H.
  void Gradient(GradientBuilder& g) const {
    const Value sign = g.output(0);
    Value factor = g.Op("CastLike", {g.output_grad(1), sign});
    if (g.has_output_grad(0)) {
      const Value turn = g.Op("Mul", {g.Op("Conj", {sign}), g.output_grad(0)});
      const Value twice = g.Op("Sub", {turn, g.Op("Conj", {turn})});
      factor = g.Op("Add", {factor, Scaled(g, twice, 0.5)});
    }
    const Value inverse = g.Op("MatrixInverse", {g.input(0)}, {}, 2)[0];
    g.SetInputGrad(0, ScaledRows(g, Adjoint(g, inverse), factor));
  }

  template <class T>
  void Reference(In<T> a, Result<T> sign, Result<double> log) const {
    sign.Resize(a.shape().First(-2));
    log.Resize(sign.shape());
    for (int64_t i = 0; i < log.size(); ++i) {
      PlainMatrix unit(1, 1);
      const Complex128 det = ExpandedDeterminant(PlainMatrix(a, i));
      unit(0, 0) = det == 0.0 ? det : det / std::abs(det);
      unit.Store(sign, i);
      log[i] = std::log(std::abs(det));
    }
  }

  void Examples(Samples& s) const {
    const int64_t small = s.Size(0, 6), large = s.Size(7, 12);
    s.Add("needs pivoting", {Given({2, 2}, {0, 2, 3, 1})})
        .Gives({Given({}, {-1}), Given({}, {std::log(6.0)})});
    s.Add("one matrix", {WellConditioned({large, large})});
    s.Add("small matrices",
          {WellConditioned({2, s.Size(0, 12), small, small})});
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
  }
};

}  // namespace

void RegisterDeterminant(Registry& r) {
  r.AddReal<Det>("Det");
  r.AddRealAndComplex<SLogDet>("SLogDet");
}

}  // namespace doppio::linalg
