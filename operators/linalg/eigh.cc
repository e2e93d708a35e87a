// Eigh. Its signs are fixed by convention, so that the results are unique
// unless values repeat.

#include <algorithm>
#include <cmath>

#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/linalg/decompositions.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct Eigh {
  Sizes size;

  void Describe(Schema& s) {
    s.Doc(
         "Eigenvalues and eigenvectors of Hermitian matrices: A = V diag(W) "
         "V^H. A function of the values alone always has a gradient. One of "
         "the "
         "vectors gets NaN for a matrix if it reads a value that repeats, or "
         "its vector.")
        .Input("A", "[..., n, n]. Only the lower triangle is read.", kHermitian)
        .Output("W", "[..., n], real and ascending.")
        .Output(
            "V",
            "[..., n, n]. Each column's largest entry is real and positive.",
            kOptional);
  }

  void Prepare(Shapes& s) {
    ExpectSquares(s.input(0), "A");
    size = Sizes(s.input(0));
    s.SetOutput(0, size.batch.Append(size.n));
    s.SetOutput(1, s.input(0));
    s.SetMultiplyAdds(size.Volume() * (s.wants_output(1) ? 4.5 : 2.0 / 3));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<RealOf<T>> w, Out<T> v) const {
    kernels::Eigh(ctx, size.squares(), a.data(), w.data(), v.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("EighGradient", {g.output(0), g.output(1), GradientIfAny(g, 0),
                                 GradientIfAny(g, 1)}));
  }

  template <class T>
  void Reference(In<T> a, Result<double> w, Result<T> v) const {
    const int64_t n = a.dim(-1);
    w.Resize(a.shape().Without(-1));
    v.Resize(a.shape());
    for (int64_t i = 0; i * n < w.size(); ++i) {
      PlainMatrix m = PlainMatrix(a, i).Hermitian();
      m.Diagonalize().Store(v, i);
      for (int64_t j = 0; j < n; ++j) w[i * n + j] = m(j, j).real();
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 40), small = s.Size(0, 7);
    s.Add("one matrix", {Separated({large, large})});
    s.Add("small matrices", {Separated({s.Size(0, 20), small, small})});
    s.Add("values alone", {Uniform({s.Size(0, 3), small, small}, -1, 1)})
        .Outputs(1);
    s.Add("on paper", {Given({2, 2}, {9, 12, 12, 16})})
        .Gives({Given({2}, {0, 25}), Given({2, 2}, {0.8, 0.6, -0.6, 0.8})});
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
  }
};

struct EighGradient {
  Sizes size;

  void Describe(Schema& s) {
    s.GradientOf("Eigh")
        .Input("W")
        .Input("V")
        .Input("dW", "", kOptional)
        .Input("dV", "", kOptional)
        .Output("dA");
  }

  void Prepare(Shapes& s) {
    ExpectSquares(s.input(1), "V");
    size = Sizes(s.input(1));
    for (const int i : {0, 2}) s.ExpectInput(i, size.batch.Append(size.n));
    s.ExpectInput(3, s.input(1));
    s.SetOutput(0, s.input(1));
    s.SetMultiplyAdds(size.Volume() * (s.has_input(3) ? 3 : 1));
  }

  template <class T>
  void Run(const Context& ctx, In<RealOf<T>> w, In<T> v, In<RealOf<T>> dw,
           In<T> dv, Out<T> da) const {
    kernels::EighGradient(ctx, size.squares(), w.data(), v.data(), dw.data(),
                          dv.data(), da.data());
  }

  // dA is the Hermitian part of V X V^H. X has dW on its diagonal, and
  // elsewhere X[i, j] = (V^H dV)[i, j] / (W[j] - W[i]).
  void Expand(Builder& b) const {
    const Value w = b.input(0), v = b.input(1), dw = b.input(2),
                dv = b.input(3);
    Value x = b.Op("FillLike", {v});
    if (dv) {
      const Value turned =
          WithPhaseGradient(b, v, dv, Product(b, v, dv, kFirst));
      x = b.Op("Mul",
               {Product(b, v, turned, kFirst), OverPairs(b, "b - a", w, v, v)});
    }
    if (dw) x = b.Op("MatrixSetDiag", {x, b.Op("CastLike", {dw, v})});
    const Value da = Product(b, Product(b, v, x, kNeither), v, kSecond);
    b.SetOutput(0, Scaled(b, b.Op("Add", {da, Adjoint(b, da)}), 0.5));
  }
};

}  // namespace

void RegisterEigh(Registry& r) {
  r.AddRealAndComplex<Eigh>("Eigh");
  r.AddRealAndComplex<EighGradient>("EighGradient");
}

}  // namespace doppio::linalg
