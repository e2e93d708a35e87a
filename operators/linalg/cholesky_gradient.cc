// CholeskyGradient and CholeskyInverse: the operators that start from a factor.

#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct CholeskyGradient {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.Doc(
         "The backward pass of Cholesky: dA = (S + S^H) / 2, where S = L^-H "
         "Phi(L^H dL) L^-1 and Phi keeps the lower triangle and halves the "
         "diagonal. It takes 2 n^3 / 3 operations.")
        .GradientOf("Cholesky")
        .Input("L", "[..., n, n]. Only the lower triangle is read.")
        .Input("dL", "Like L. Only the lower triangle is read.")
        .Output("dA", "Like L, and exactly Hermitian.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "L");
    s.ExpectInput(1, s.input(0));
    s.SetOutput(0, s.input(0));
    s.SetMultiplyAdds(Cubes(size) / 3);
    s.AllowInPlace(1, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> l, In<T> dl, Out<T> da) const {
    kernels::CholeskyGradient<T>(ctx, size, l.data(), dl.data(), da.data());
  }

  void Expand(Builder& b) const {
    const Value l = Triangle(b, b.input(0), true);
    Value x = Product(b, l, Triangle(b, b.input(1), true), kFirst);
    x = b.Op("TriangularSolve", {l, HalvedTriangle(b, x)}, {{"adjoint", 1}});
    x = b.Op("TriangularSolve", {l, Adjoint(b, x)}, {{"adjoint", 1}});
    b.SetOutput(0, Scaled(b, b.Op("Add", {x, Adjoint(b, x)}), 0.5));
  }

  template <class T>
  void Reference(In<T> l, In<T> dl, Result<T> da) const {
    da.Resize(l.shape());
    for (int64_t i = 0; i < l.shape().First(-2).size(); ++i) {
      const PlainMatrix upper = PlainMatrix(l, i).Triangle(true).Adjoint();
      const PlainMatrix middle =
          (upper * PlainMatrix(dl, i).Triangle(true)).Hermitian();
      upper.Solve(upper.Solve(middle).Adjoint()).Store(da, i);
    }
    for (int64_t e = 0; e < da.size(); ++e) da[e] /= 2;
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 110), small = s.Size(0, 22),
                  count = s.Size(0, 40);
    s.Add("one matrix",
          {WellConditioned({large, large}), Uniform({large, large}, -1, 1)});
    s.Add("small matrices", {WellConditioned({count, small, small}),
                             Uniform({count, small, small}, -1, 1)});
    s.Add("on paper", {Given({1, 1}, {2}), Given({1, 1}, {3})})
        .Gives({Given({1, 1}, {0.75})});
    s.Add("different shapes", {Normal({2, 2}), Normal({3, 3})})
        .Fails("dL must be");
  }
};

struct CholeskyInverse {
  kernels::Squares size;

  void Describe(Schema& s) {
    s.Doc(
         "The inverse of a matrix from its Cholesky factor: Y = (L L^H)^-1, "
         "in 2 n^3 / 3 operations.")
        .Input("L", "[..., n, n]. Only the lower triangle is read.")
        .Output("Y", "Like L, and exactly Hermitian.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    size = ExpectSquares(s.input(0), "L");
    s.SetOutput(0, s.input(0));
    s.SetMultiplyAdds(Cubes(size) / 3);
  }

  template <class T>
  void Run(const Context& ctx, In<T> l, Out<T> y) const {
    kernels::CholeskyInverse(ctx, size, l.data(), y.data());
  }

  void Expand(Builder& b) const {
    b.SetOutput(0,
                b.Op("CholeskySolve", {b.input(0), b.Op("Eye", {b.input(0)})}));
  }

  template <class T>
  void Reference(In<T> l, Result<T> y) const {
    y.Resize(l.shape());
    for (int64_t i = 0; i < l.shape().First(-2).size(); ++i) {
      const PlainMatrix lower = PlainMatrix(l, i).Triangle(true);
      (lower * lower.Adjoint())
          .Solve(PlainMatrix::Identity(l.dim(-1)))
          .Store(y, i);
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 110), small = s.Size(0, 9);
    s.Add("one matrix", {WellConditioned({large, large})});
    s.Add("small matrices", {WellConditioned({s.Size(0, 40), small, small})});
    s.Add("on paper", {Given({2, 2}, {1, 0, 1, 2})})
        .Gives({Given({2, 2}, {1.25, -0.25, -0.25, 0.25})});
    s.Add("not square", {Normal({2, 3})}).Fails("must be square");
  }
};

}  // namespace

void RegisterCholeskyGradient(Registry& r) {
  r.AddRealAndComplex<CholeskyGradient>("CholeskyGradient");
  r.AddRealAndComplex<CholeskyInverse>("CholeskyInverse");
}

}  // namespace doppio::linalg
