#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "doppio/operators/linalg/matrices.h"

namespace doppio::linalg {
namespace {

// Overwrites the matrix. The product of the pivots is kept as a fraction and an
// exponent, so that it overflows only if the result does.
double DeterminantByElimination(double* a, int64_t n) {
  if (std::any_of(a, a + n * n, [](double x) { return std::isnan(x); }))
    return NAN;
  double fraction = 1;
  int64_t exponent = 0;
  for (int64_t k = 0; k < n; ++k) {
    double *const top = a + k * n, *best = top;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::abs(a[i * n + k]) > std::abs(best[k])) best = a + i * n;
    }
    if (best[k] == 0) return 0;
    if (best != top) {
      std::swap_ranges(top + k, top + n, best + k);
      fraction = -fraction;
    }
    int shift = 0;
    fraction = std::frexp(fraction * top[k], &shift);
    exponent += shift;
    for (int64_t i = k + 1; i < n; ++i) {
      const double factor = a[i * n + k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) a[i * n + j] -= factor * top[j];
    }
  }
  return std::scalbln(fraction, exponent);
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
    if (a.size() == 0) {
      std::fill_n(y.data(), y.size(), T{1});
      return;
    }
    const int64_t n = size.n;
    ParallelFor(
        ctx, y.size(), 20 + 0.3 * Cubes({1, n}), [&](int64_t i, int64_t end) {
          const Scratch<double> copy(n * n);
          for (; i < end; ++i) {
            std::copy_n(a.data() + i * n * n, n * n, copy.data());
            y[i] = static_cast<T>(DeterminantByElimination(copy.data(), n));
          }
        });
  }

  void Gradient(GradientBuilder& g) const {
    const Value inverse = g.Op("MatrixInverse", {g.input(0)});
    g.SetInputGrad(0, g.Op("Mul",
                           {g.Op("MatrixAdjoint", {inverse}),
                            g.Op("Mul", {g.output_grad(0), g.output(0)})},
                           {{"broadcast", 1}, {"axis", 0}}));
  }

  // Laplace's expansion. A minor has the first rows, and a set of columns.
  void Reference(In<double> a, Result<double> y) const {
    const int64_t n = a.dim(-1);
    DOPPIO_ENFORCE(n <= 24, "the reference takes orders up to 24, got {}", n);
    y.Resize(a.shape().First(-2));
    for (int64_t i = 0; i < y.size(); ++i) {
      std::vector<double> minors(size_t{1} << n);
      minors[0] = 1;
      for (size_t set = 1; set < minors.size(); ++set) {
        const double* row = &a[(i * n + std::popcount(set) - 1) * n];
        for (int64_t j = 0; j < n; ++j) {
          if (!(set >> j & 1)) continue;
          const double term = row[j] * minors[set ^ size_t{1} << j];
          minors[set] += std::popcount(set >> j) % 2 == 1 ? term : -term;
        }
      }
      y[i] = minors.back();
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

}  // namespace

void RegisterDeterminant(Registry& r) { r.AddReal<Det>("Det"); }

}  // namespace doppio::linalg
