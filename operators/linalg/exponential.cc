#include <cmath>

#include "doppio/operators/kernels/matrix_exponential.h"
#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct MatrixExp {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.Doc(
         "The matrix exponential, I + A + A^2 / 2 + ..., by scaling and "
         "squaring. "
         "A matrix with an entry that is not finite gives NaN.")
        .Input("A", "[..., n, n]")
        .Output("Y", "Like A.");
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    s.SetOutput(0, s.input(0));
    s.SetMultiplyAdds(7 * Cubes(size));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> y) const {
    kernels::MatrixExp(ctx, size, a.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0,
                   g.Op("MatrixExpGradient", {g.input(0), g.output_grad(0)}));
  }

  // The series itself, which suits matrices of a small norm.
  template <class T>
  void Reference(In<T> a, Result<T> y) const {
    constexpr int kTerms = 50;
    y.Resize(a.shape());
    for (int64_t i = 0; i < a.shape().First(-2).size(); ++i) {
      const PlainMatrix m(a, i), identity = PlainMatrix::Identity(m.rows());
      PlainMatrix sum = identity;
      for (int k = kTerms; k > 0; --k) sum = identity.Plus(m * sum, 1.0 / k);
      sum.Store(y, i);
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 24), small = s.Size(0, 6);
    s.Add("one matrix", {WellConditioned({large, large})});
    s.Add("small matrices",
          {Uniform({s.Size(0, 20), small, small}, -0.7, 0.7)});
    s.Add("a rotation", {Given({2, 2}, {0, -2, 2, 0})})
        .Gives({Given({2, 2},
                      {std::cos(2), -std::sin(2), std::sin(2), std::cos(2)})});
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
  }
};

struct MatrixExpGradient {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.GradientOf("MatrixExp").Input("A").Input("dY").Output("dA");
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "A");
    s.ExpectInput(1, s.input(0));
    s.SetOutput(0, s.input(0));
    s.SetMultiplyAdds(21 * Cubes(size));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> dy, Out<T> da) const {
    kernels::MatrixExpGradient(ctx, size, a.data(), dy.data(), da.data());
  }

  // dA is the upper right block of the exponential of [A^H dY; 0 A^H].
  void Expand(Builder& b) const {
    const Value h = Adjoint(b, b.input(0));
    const auto join = [&](Value first, Value second, int axis) {
      return b.Op("Concat", {first, second}, {{"axis", axis}});
    };
    // That block is linear in dY, whose size would only add squarings.
    const Value dy = b.input(1);
    const Value sizes = b.Formula("re, im -> abs(re) + abs(im)",
                                  {b.Op("Real", {dy}), b.Op("Imag", {dy})});
    const Value total = b.Op("ReduceSum", {sizes}, {{"axes", {-2, -1}}});
    const Value scale = b.Op(
        "CastLike",
        {b.Op("StopGradient", {b.Formula("x -> max(x, 1)", {total})}), dy});
    const Value whole =
        b.Op("MatrixExp", {join(join(h, b.Op("Div", {dy, scale}), -1),
                                join(b.Op("FillLike", {h}), h, -1), -2)});
    const Value upper = b.Op("Split", {whole}, {{"axis", -2}}, 2)[0];
    b.SetOutput(
        0, b.Op("Mul", {b.Op("Split", {upper}, {{"axis", -1}}, 2)[1], scale}));
  }
};

}  // namespace

void RegisterExponential(Registry& r) {
  r.AddRealAndComplex<MatrixExp>("MatrixExp");
  r.AddRealAndComplex<MatrixExpGradient>("MatrixExpGradient");
}

}  // namespace doppio::linalg
