// Cholesky, LogDet and CholeskyUpdate: the operators that factor, and so can
// meet a matrix that is not positive definite.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct Cholesky {
  double jitter = 0, max_jitter = 0.01;
  kernels::Squares size;
  Shape batch;

  void Describe(Schema& s) {
    s.Doc(
         "Factors Hermitian positive definite matrices: A = L L^H. A pivot "
         "that is not positive and finite is an error, unless `info` is "
         "named. No matrix affects another's result or gradient.")
        .Input("A", "[..., n, n]. Only the lower triangle is read.", kHermitian)
        .Output("L", "[..., n, n], lower triangular with a positive diagonal.")
        .Output("info",
                "[...] int32: 0, or the order of the first leading minor that "
                "is not positive definite. That matrix's L is all NaN.",
                kSwitch | kNoGradient)
        .Output("added",
                "[...] real: what was added to each diagonal; for a matrix "
                "that still fails, the last amount tried.",
                kOptional | kNoGradient)
        .Arg("jitter", &jitter,
             "If positive, a matrix that fails is tried again with this times "
             "its scale added to the diagonal, then with ten times more each "
             "time. The scale is the diagonal's mean, rounded down to a power "
             "of two.")
        .Arg("max_jitter", &max_jitter,
             "The last multiple of the scale to try.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    batch = s.input(0).First(-2);
    DOPPIO_ENFORCE(
        0 <= jitter && jitter <= max_jitter && std::isfinite(max_jitter),
        "jitter must lie between 0 and a finite max_jitter, but they "
        "are {:g} and {:g}",
        jitter, max_jitter);
    s.SetOutput(0, s.input(0));
    s.SetOutput(1, batch);
    s.SetOutput(2, batch);
    s.SetMultiplyAdds(Cubes(size) / 6);
    if (jitter == 0) s.AllowInPlace(0, 0);
    if (!s.wants_output(1)) s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> l, Out<int32_t> info,
           Out<RealOf<T>> added) const {
    kernels::Cholesky<T>(ctx, size, batch, a.data(), l.data(),
                         {jitter, max_jitter, info.data(), added.data()});
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0,
                   g.Op("CholeskyGradient", {g.output(0), g.output_grad(0)}));
  }

  template <class T>
  void Reference(In<T> a, Result<T> l, Result<int32_t> info,
                 Result<double> added) const {
    l.Resize(a.shape());
    info.Resize(a.shape().First(-2));
    added.Resize(info.shape());
    const int64_t n = a.dim(-1);
    for (int64_t i = 0; i < info.size(); ++i) {
      for (double relative = jitter;; relative *= 10) {
        PlainMatrix m(a, i);
        double trace = 0;
        for (int64_t k = 0; k < n; ++k) {
          trace += m(k, k).real();
          m(k, k) += added[i];
        }
        info[i] = m.Factor();
        m.Store(l, i);
        const double next =
            std::min(relative, max_jitter) * kernels::JitterScale(trace / n);
        if (info[i] == 0 || next <= added[i]) break;
        added[i] = next;
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 110), small = s.Size(0, 9),
                  n = s.Size(7, 28);
    s.Add("one matrix", {PositiveDefinite({large, large})});
    s.Add("small matrices", {PositiveDefinite({s.Size(0, 40), small, small})})
        .Outputs(3);
    s.Add("two batch axes", {PositiveDefinite({2, s.Size(0, 9), n, n})})
        .Outputs(1);
    s.Add("on paper", {Given({2, 2}, {4, 2, 2, 10})})
        .Gives({Given({2, 2}, {2, 0, 1, 3})});
    s.Add("jitter", {Given({2, 2, 2}, {4, 2, 2, 10, 3, 5, 5, 3})},
          {{"jitter", 0.3}, {"max_jitter", 3.0}})
        .Outputs(3)
        .Gives(
            {Given({2, 2, 2}, {2, 0, 1, 3, 3, 0, 5.0 / 3, std::sqrt(56.0) / 3}),
             Given({2}, {0, 0}), Given({2}, {0, 6})});
    s.Add("indefinite", {Given({2, 2, 2}, {1, 0, 0, 1, 1, 2, 2, 1})})
        .Outputs(1)
        .Fails("in matrix [1], the leading minor of order 2");
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
    s.Add("a vector", {Normal({2})}).Fails("at least 2 axes");
    s.Add("jitter above its cap", {PositiveDefinite({2, 2})}, {{"jitter", 0.5}})
        .Fails("jitter must lie between");
  }
};

struct LogDet {
  kernels::Squares size;
  Shape batch;

  void Describe(Schema& s) {
    s.Doc(
         "The logarithm of the determinant of Hermitian positive definite "
         "matrices. Any other matrix is an error, as in Cholesky.")
        .Input("A", "[..., n, n]. Only the lower triangle is read.", kHermitian)
        .Output("Y", "[...], real.")
        .Output("L", "A's Cholesky factor, which the gradient uses.", kOptional)
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    batch = s.input(0).First(-2);
    s.SetOutput(0, batch);
    s.SetOutput(1, s.input(0));
    s.SetMultiplyAdds(Cubes(size) / 6);
    s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<RealOf<T>> y, Out<T> l) const {
    kernels::LogDet(ctx, size, batch, a.data(), y.data(), l.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value l = g.output(1);
    Value da = ScaledRows(g, g.Op("CholeskyInverse", {l}), g.output_grad(0));
    if (g.has_output_grad(1)) {
      da = g.Op("Add", {da, g.Op("CholeskyGradient", {l, g.output_grad(1)})});
    }
    g.SetInputGrad(0, da);
  }

  template <class T>
  void Reference(In<T> a, Result<double> y, Result<T> l) const {
    y.Resize(a.shape().First(-2));
    l.Resize(a.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      PlainMatrix m(a, i);
      m.Factor();
      m.Store(l, i);
      for (int64_t k = 0; k < m.rows(); ++k)
        y[i] += std::log(std::norm(m(k, k)));
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 60), small = s.Size(0, 9);
    s.Add("large matrices", {PositiveDefinite({s.Size(0, 3), large, large})});
    s.Add("small matrices",
          {PositiveDefinite({2, s.Size(0, 20), small, small})})
        .Outputs(1);
    s.Add("on paper", {Given({2, 2}, {4, 2, 2, 10})})
        .Gives({Given({}, {std::log(36.0)})});
    s.Add("indefinite", {Given({2, 2}, {1, 2, 2, 1})})
        .Fails("the leading minor of order 2");
  }
};

struct CholeskyUpdate {
  bool downdate = false;
  kernels::Systems systems;

  void Describe(Schema& s) {
    s.Doc(
         "The Cholesky factor of L L^H + X X^H, from that of L L^H, in O(n^2 "
         "k) "
         "operations. L may be singular, or zero. A result that is not "
         "positive "
         "definite is an error, unless `info` is named.")
        .Input("L", "[..., n, n]. Only the lower triangle is read.")
        .Input("X", "[..., n, k]. The two batches broadcast.")
        .Output("Y", "[..., n, n], lower triangular with a positive diagonal.")
        .Output("info", "[...] int32, as in Cholesky.", kSwitch | kNoGradient)
        .Arg("downdate", &downdate, "Subtract X X^H instead.");
  }

  void Prepare(Shapes& s) {
    systems = ExpectSystems(s, "L", "X");
    const Shape batch = BatchOfBoth(s);
    s.SetOutput(0, batch.Concat(s.input(0).From(-2)));
    s.SetOutput(1, batch);
    s.SetMultiplyAdds(2.0 * batch.size() * systems.n * systems.n * systems.m);
    if (!s.wants_output(1)) s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> l, In<T> x, Out<T> y,
           Out<int32_t> info) const {
    kernels::CholeskyUpdate(ctx, systems, downdate, l.data(), x.data(),
                            y.data(), InfoOrNull(info));
  }

  void Gradient(GradientBuilder& g) const {
    const Value l = g.input(0), x = g.input(1);
    const Value da = g.Op("CholeskyGradient", {g.output(0), g.output_grad(0)});
    const Value dl =
        g.SumLike(Product(g, da, Triangle(g, l, true), kNeither), l);
    const Value dx = g.SumLike(Product(g, da, x, kNeither), x);
    g.SetInputGrads({Scaled(g, Triangle(g, dl, true), 2),
                     Scaled(g, dx, downdate ? -2 : 2)});
  }

  template <class T>
  void Reference(In<T> l, In<T> x, Result<T> y, Result<int32_t> info) const {
    Assign(y, MapPairs(
                  l, x, l.shape().From(-2),
                  [this](const PlainMatrix& given, const PlainMatrix& columns) {
                    const PlainMatrix lower = given.Triangle(true);
                    PlainMatrix a = (lower * lower.Adjoint())
                                        .Plus(columns * columns.Adjoint(),
                                              downdate ? -1 : 1);
                    a.Factor();
                    return a;
                  }));
    info.Resize(y.shape().First(-2));
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 50), small = s.Size(0, 7), k = s.Size(0, 3);
    const Arguments args = {{"downdate", s.Size(0, 1)}};
    const auto columns = [](const Shape& shape) {
      const double size = 0.2 / std::sqrt(1.0 + shape[-2]);
      return Uniform(shape, -size, size);
    };
    s.Add("one matrix", {WellConditioned({large, large}), columns({large, k})},
          args);
    s.Add("broadcast",
          {WellConditioned({2, 1, small, small}),
           columns({s.Size(0, 12), small, k})},
          args)
        .Outputs(2);
    s.Add("on paper", {Given({2, 2}, {3, 9, 0, 1}), Given({2, 1}, {4, 0})})
        .Gives({Given({2, 2}, {5, 0, 0, 1})});
    s.Add("from nothing",
          {Given({2, 2}, {0, 0, 0, 0}), Given({2, 2}, {0, 2, 3, 1})})
        .Gives({Given({2, 2}, {2, 0, 1, 3})});
    s.Add("too much taken away",
          {Given({2, 2}, {1, 0, 0, 1}), Given({2, 1}, {0.8, 0.8})},
          {{"downdate", 1}})
        .Fails("the leading minor of order 2");
    s.Add("different orders", {Normal({2, 2}), Normal({3, 1})})
        .Fails("X must have 2 rows");
  }
};

}  // namespace

void RegisterFactorizations(Registry& r) {
  r.AddRealAndComplex<CholeskyUpdate>("CholeskyUpdate");
  r.AddRealAndComplex<Cholesky>("Cholesky");
  r.AddRealAndComplex<LogDet>("LogDet");
}

}  // namespace doppio::linalg
