// SVD, and the polar factor that follows from it. Its signs are fixed by
// convention, so that the results are unique unless values repeat or vanish.

#include <algorithm>
#include <cmath>

#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/linalg/decompositions.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct Svd {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc(
         "The thin singular value decomposition, A = U diag(S) Vh, where k = "
         "min(m, n). A function of the values alone always has a gradient. One "
         "of the "
         "vectors gets NaN for a matrix if it reads vectors that are a matter "
         "of choice, "
         "because their value repeats or vanishes. PolarFactor gives U Vh "
         "without that limit.")
        .Input("A", "[..., m, n]")
        .Output(
            "U",
            "[..., m, k]. Each column's largest entry is real and positive.",
            kOptional)
        .Output("S", "[..., k], real and descending.")
        .Output("Vh", "[..., k, n], with orthonormal rows.", kOptional);
  }

  void Prepare(Shapes& s) {
    size = Sizes(s.input(0));
    s.SetOutput(0, size.Of(size.m, size.k));
    s.SetOutput(1, size.batch.Append(size.k));
    s.SetOutput(2, size.Of(size.k, size.n));
    s.SetMultiplyAdds(size.Volume() *
                      (s.wants_output(0) || s.wants_output(2) ? 5 : 1.5));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> u, Out<RealOf<T>> s,
           Out<T> vh) const {
    kernels::Svd(ctx, size.matrices(), a.data(), u.data(), s.data(), vh.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("SVDGradient",
                {g.output(0), g.output(1), g.output(2), GradientIfAny(g, 0),
                 GradientIfAny(g, 1), GradientIfAny(g, 2)}));
  }

  // The eigenvectors of [0 A; A^H 0] are [u; v] / sqrt(2).
  template <class T>
  void Reference(In<T> a, Result<T> u, Result<double> s, Result<T> vh) const {
    const Sizes z(a.shape());
    u.Resize(z.Of(z.m, z.k));
    s.Resize(z.batch.Append(z.k));
    vh.Resize(z.Of(z.k, z.n));
    for (int64_t i = 0; i < z.batch.size(); ++i) {
      PlainMatrix both(z.m + z.n, z.m + z.n), left(z.m, z.k), right(z.n, z.k);
      for (int64_t e = 0; e < z.m * z.n; ++e) {
        both(z.m + e % z.n, e / z.n) = Conjugate(a[i * z.m * z.n + e]);
      }
      both = both.Hermitian();
      const PlainMatrix vectors = both.Diagonalize();
      for (int64_t j = 0; j < z.k; ++j) {
        const int64_t from = z.m + z.n - 1 - j;
        const Complex128 factor = std::sqrt(2.0) * vectors.Unphase(from, z.m);
        s[i * z.k + j] = both(from, from).real();
        for (int64_t e = 0; e < z.m + z.n; ++e) {
          (e < z.m ? left(e, j) : right(e - z.m, j)) =
              factor * vectors(e, from);
        }
      }
      left.Store(u, i);
      right.Adjoint().Store(vh, i);
    }
  }

  void Examples(Samples& s) const {
    s.Add("one matrix", {Separated({s.Size(0, 24), s.Size(0, 24)})});
    s.Add("small matrices",
          {Separated({s.Size(0, 20), s.Size(0, 5), s.Size(0, 5)})});
    s.Add("on paper", {Given({2, 2}, {0, -2, 3, 0})})
        .Gives({Given({2, 2}, {0, 1, 1, 0}), Given({2}, {3, 2}),
                Given({2, 2}, {1, 0, 0, -1})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct SvdGradient {
  bool of_product = false;
  Sizes size;

  void Describe(Schema& s) {
    s.GradientOf("SVD")
        .Input("U")
        .Input("S")
        .Input("Vh")
        .Input("dU", "", kOptional)
        .Input("dS", "", kOptional)
        .Input("dVh", "", kOptional)
        .Output("dA")
        .Arg("of_product", &of_product,
             "Whether U and Vh were read only as U Vh, which does not change "
             "when the vectors of equal values turn together.");
  }

  void Prepare(Shapes& s) {
    size = Sizes::OfFactors(s, 0, 2);
    s.ExpectInput(1, size.batch.Append(size.k));
    for (int i = 0; i < 3; ++i) s.ExpectInput(3 + i, s.input(i));
    s.SetOutput(0, size.Of(size.m, size.n));
    s.SetMultiplyAdds(size.Volume() *
                      (s.has_input(3) || s.has_input(5) ? 4 : 1));
  }

  template <class T>
  void Run(const Context& ctx, In<T> u, In<RealOf<T>> s, In<T> vh, In<T> du,
           In<RealOf<T>> ds, In<T> dvh, Out<T> da) const {
    kernels::SvdGradient<T>(
        ctx, size.matrices(), {u.data(), s.data(), vh.data()},
        {du.data(), ds.data(), dvh.data()}, of_product, da.data());
  }

  // dA = U X Vh + (dU - U M) S^-1 Vh + U S^-1 (dVh - N^H Vh), where M = U^H dU
  // and N = V^H dV. With J = M - M^H and K = N - N^H, X is diag(dS) plus
  //   (J + K)[i, j] / (S[j] - S[i]) / 2 + (J - K)[i, j] / (S[j] + S[i]) / 2.
  void Expand(Builder& b) const {
    const Value u = b.input(0), s = b.input(1), vh = b.input(2);
    const auto add = [&](Value x, Value y) { return b.Op("Add", {x, y}); };
    const auto less = [&](Value x, Value y) { return b.Op("Sub", {x, y}); };
    Value da = b.Op("FillLike", {Product(b, u, vh, kNeither)});
    if (b.input(4)) {
      da = Product(b, u, ScaledRows(b, vh, b.input(4)), kNeither);
    }
    if (!b.input(3) && !b.input(5)) return b.SetOutput(0, da);
    const Value dvh = OrZeros(b, b.input(5), vh);
    const Value n = Product(b, vh, dvh, kSecond);
    Value du = OrZeros(b, b.input(3), u);
    du = WithPhaseGradient(b, u, du, add(Product(b, u, du, kFirst), n));
    const Value m = Product(b, u, du, kFirst);
    const Value j = less(m, Adjoint(b, m)), k = less(n, Adjoint(b, n));
    Value x = b.Op("Mul", {less(j, k), OverPairs(b, "b + a", s, u, vh)});
    if (!of_product) {
      x = add(x, b.Op("Mul", {add(j, k), OverPairs(b, "b - a", s, u, vh)}));
    }
    const Value inverse = b.Op("Reciprocal", {s});
    const Value outside_u = less(du, Product(b, u, m, kNeither));
    const Value outside_vh = less(dvh, Product(b, n, vh, kFirst));
    da = add(da, Product(b, outside_u, ScaledRows(b, vh, inverse), kNeither));
    const Value right = add(Product(b, Scaled(b, x, 0.5), vh, kNeither),
                            ScaledRows(b, outside_vh, inverse));
    b.SetOutput(0, add(da, Product(b, u, right, kNeither)));
  }
};

struct PolarFactor {
  void Describe(Schema& s) {
    s.Doc(
         "The nearest matrix with orthonormal rows or columns, which is U Vh "
         "of "
         "the SVD. Unlike that product, it has a gradient where singular "
         "values "
         "repeat, as those of a rotation do.")
        .Input("A", "[..., m, n]")
        .Output("Y", "Like A.");
  }

  void Expand(Builder& b) const {
    const Values f = b.Op("SVD", b.inputs(), {}, 3);
    b.SetOutput(0, Product(b, f[0], f[2], kNeither));
  }

  void Gradient(GradientBuilder& g) const {
    const Values f = g.Op("SVD", g.inputs(), {}, 3);
    const Value dy = g.output_grad(0);
    g.SetInputGrad(0, g.Op("SVDGradient",
                           {f[0], f[1], f[2], Product(g, dy, f[2], kSecond),
                            Value(), Product(g, f[0], dy, kFirst)},
                           {{"of_product", 1}}));
  }

  // A (A^H A)^-1/2, or the same of a wide A's adjoint.
  template <class T>
  void Reference(In<T> a, Result<T> y) const {
    const Sizes z(a.shape());
    y.Resize(a.shape());
    for (int64_t i = 0; i < z.batch.size(); ++i) {
      const PlainMatrix tall =
          z.m < z.n ? PlainMatrix(a, i).Adjoint() : PlainMatrix(a, i);
      PlainMatrix d = tall.Adjoint() * tall;
      const PlainMatrix v = d.Diagonalize();
      for (int64_t j = 0; j < z.k; ++j) d(j, j) = 1 / std::sqrt(d(j, j).real());
      const PlainMatrix factor = tall * v * d * v.Adjoint();
      (z.m < z.n ? factor.Adjoint() : factor).Store(y, i);
    }
  }

  void Examples(Samples& s) const {
    s.Add("batch", {Separated({s.Size(0, 20), s.Size(0, 6), s.Size(0, 6)})});
    s.Add("on paper", {Given({2, 2}, {0, -2, 3, 0})})
        .Gives({Given({2, 2}, {0, -1, 1, 0})});
  }
};

}  // namespace

void RegisterSvd(Registry& r) {
  r.AddRealAndComplex<Svd>("SVD");
  r.AddRealAndComplex<SvdGradient>("SVDGradient");
  r.AddRealAndComplex<PolarFactor>("PolarFactor");
}

}  // namespace doppio::linalg
