#include "doppio/operators/kernels/least_squares.h"

#include "doppio/operators/linalg/decompositions.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

struct LeastSquares {
  bool adjoint = false;
  kernels::LeastSquaresProblems problems;

  void Describe(Schema& s) {
    s.Doc(
         "The X that minimises |A X - B|, by QR. For a wide A it is the "
         "solution "
         "of least norm. An A that lacks full rank to working precision is an "
         "error, unless `info` is named. Bad scaling of a tall A's columns, or "
         "of "
         "a wide A's rows, does not make it so.")
        .Input("A", "[..., m, n]")
        .Input("B", "[..., m, k]. The two batches broadcast.")
        .Output("X", "[..., n, k]")
        .Output("residual",
                "[..., m, k]: B - A X. It is exactly 0 unless m > n.",
                kOptional)
        .Output(
            "info",
            "[...] int32, for each problem: 0, or 1 if its matrix lacks full "
            "rank. That problem's results are all NaN.",
            kSwitch | kNoGradient)
        .Arg("adjoint", &adjoint, "Minimise |A^H X - B|.");
  }

  void Prepare(Shapes& s) {
    const Shape &a = s.input(0), &b = s.input(1);
    const Sizes size(a);
    ExpectMatrices(b, "B");
    const int64_t rows = adjoint ? size.n : size.m;
    DOPPIO_ENFORCE(b[-2] == rows, "B must have {} rows, as A is {}, but is {}",
                   rows, a, b);
    const Shape batch = BatchOfBoth(s);
    problems = {
        {batch, size.batch, b.First(-2), 1, 1}, size.m, size.n, b[-1], adjoint};
    s.SetOutput(0, batch.Append(adjoint ? size.m : size.n).Append(b[-1]));
    s.SetOutput(1, batch.Concat(b.From(-2)));
    s.SetOutput(2, batch);
    s.SetMultiplyAdds(2 * size.Volume() +
                      1.0 * batch.size() * size.m * size.n * b[-1]);
    if (!s.wants_output(2)) s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> x, Out<T> residual,
           Out<int32_t> info) const {
    kernels::LeastSquares(ctx, problems, a.data(), b.data(), x.data(),
                          residual.data(), InfoOrNull(info));
  }

  // With P for A's pseudo-inverse and R for the residual, Y = P^H dX, and
  //   dB = Y + dR - A P dR,
  //   dA = R (P (Y - dR))^H + P^H X (dX - A^H Y)^H - dB X^H.
  // Each bracket that subtracts a projection is a residual, and so exactly 0
  // for the shapes in which it vanishes. For the adjoint problem dA is the
  // adjoint.
  void Gradient(GradientBuilder& g) const {
    const Value a = g.input(0), x = g.output(0);
    // With `info` the backward pass must not fail either.
    const auto solve = [&](bool flipped, Value b) {
      return g.Op("LeastSquares", {a, b}, {{"adjoint", adjoint != flipped}},
                  g.has_output(2) ? 3 : 2);
    };
    const auto outer = [&](Value left, Value right) {
      return adjoint ? Product(g, right, left, kSecond)
                     : Product(g, left, right, kSecond);
    };
    const Values y = solve(true, g.output_grad(0));
    Value db = y[0], inner = y[0];
    if (g.has_output_grad(1)) {
      db = g.Op("Add", {db, solve(false, g.output_grad(1))[1]});
      inner = g.Op("Sub", {inner, g.output_grad(1)});
    }
    const Value both = g.Op("Add", {outer(g.output(1), solve(false, inner)[0]),
                                    outer(solve(true, x)[0], y[1])});
    g.SetInputGrads({g.SumLike(g.Op("Sub", {both, outer(db, x)}), a),
                     g.SumLike(db, g.input(1))});
  }

  // The normal equations.
  template <class T>
  void Reference(In<T> a, In<T> b, Result<T> x, Result<T> residual,
                 Result<int32_t> info) const {
    const auto solve = [this](const PlainMatrix& given,
                              const PlainMatrix& sides) {
      const PlainMatrix m = adjoint ? given.Adjoint() : given, h = m.Adjoint();
      return m.rows() > m.cols() ? (h * m).Solve(h * sides)
                                 : h * (m * h).Solve(sides);
    };
    Assign(x, MapPairs(a, b, {a.dim(adjoint ? -2 : -1), b.dim(-1)}, solve));
    Assign(residual,
           MapPairs(a, b, b.shape().From(-2),
                    [&](const PlainMatrix& given, const PlainMatrix& sides) {
                      const PlainMatrix m = adjoint ? given.Adjoint() : given;
                      return m.rows() > m.cols()
                                 ? sides.Plus(m * solve(given, sides), -1)
                                 : PlainMatrix(sides.rows(), sides.cols());
                    }));
    info.Resize(x.shape().First(-2));
  }

  void Examples(Samples& s) const {
    const bool flipped = s.Size(0, 1);
    const auto add = [&](std::string_view name, const Shape& a,
                         const Shape& batch, int64_t sides) -> Example& {
      const Shape b = batch.Append(a[flipped ? -1 : -2]).Append(sides);
      return s.Add(name, {Separated(a), Uniform(b, -1, 1)},
                   {{"adjoint", flipped}});
    };
    const int64_t m = s.Size(0, 6), n = s.Size(0, 6), count = s.Size(0, 20);
    add("one problem", {s.Size(0, 40), s.Size(0, 40)}, {}, s.Size(0, 4));
    add("small problems", {count, m, n}, {count}, 1).Outputs(1);
    add("broadcast", {3, 1, m, n}, {s.Size(0, 4)}, 2).Outputs(3);
    s.Add("a line",
          {Given({3, 2}, {1, 0, 1, 1, 1, 2}), Given({3, 1}, {0, 3, 3})})
        .Gives({Given({2, 1}, {0.5, 1.5}), Given({3, 1}, {-0.5, 1, -0.5})});
    s.Add("least norm", {Given({1, 2}, {3, 4}), Given({1, 1}, {25})})
        .Gives({Given({2, 1}, {3, 4})});
    s.Add("dependent",
          {Given({3, 2}, {0.1, 0.3, 0.2, 0.6, 0.7, 2.1}), Normal({3, 1})})
        .Fails("the matrix does not have full rank: its columns");
    s.Add("different heights", {Normal({3, 2}), Normal({2, 1})})
        .Fails("B must have 3 rows");
  }
};

}  // namespace

void RegisterLeastSquares(Registry& r) {
  r.AddRealAndComplex<LeastSquares>("LeastSquares");
}

}  // namespace doppio::linalg
