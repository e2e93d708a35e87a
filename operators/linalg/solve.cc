// Linear systems and inverses.

#include <string_view>

#include "doppio/operators/kernels/solve.h"
#include "doppio/operators/linalg/matrices.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::linalg {
namespace {

Schema& DescribeSystem(Schema& s, std::string_view matrix,
                       std::string_view doc) {
  return s.Input(matrix, doc)
      .Input("B", "[..., n, m]. The two batches broadcast.")
      .Output("X", "[..., n, m]")
      .OnDevice();
}

// The multiply-adds of one substitution.
double Substitutions(const kernels::Systems& s) {
  return 0.5 * s.batch.size() * s.n * s.n * s.m;
}

// For X = A^-1 B: dB = A^-H dX and dA = -dB X^H. For the adjoint system, dA is
// the adjoint of that. Sets dB, and returns dA.
Value SystemGradients(GradientBuilder& g, std::string_view type, bool adjoint) {
  const Value a = g.input(0), x = g.output(0);
  // With `info` the backward pass must not fail either.
  const Value db =
      g.Op(type, {a, g.output_grad(0)}, g.args().With({"adjoint", !adjoint}),
           g.has_output(1) ? 2 : 1)[0];
  g.SetInputGrad(1, g.SumLike(db, g.input(1)));
  const Value minus = Scaled(g, db, -1);
  return g.SumLike(
      adjoint ? Product(g, x, minus, kSecond) : Product(g, minus, x, kSecond),
      a);
}

void SystemExamples(Samples& s, const Arguments& args) {
  const int64_t large = s.Size(0, 70), small = s.Size(0, 9),
                count = s.Size(0, 40);
  const auto add = [&](std::string_view name, const Shape& a, const Shape& b) {
    s.Add(name, {WellConditioned(a), Uniform(b, -1, 1)}, args);
  };
  add("one system", {large, large}, {large, s.Size(0, 60)});
  add("one column", {large, large}, {2, large, 1});
  add("small systems", {count, small, small}, {count, small, s.Size(0, 4)});
  add("broadcast", {3, 1, small, small}, {s.Size(0, 7), small, 2});
  s.Add("different orders", {Normal({2, 2}), Normal({3, 1})}, args)
      .Fails("B must have 2 rows");
  s.Add("different batches", {Normal({2, 1, 1}), Normal({3, 1, 1})}, args)
      .Fails("the batches");
}

struct TriangularSolve {
  kernels::TriangleForm form;
  kernels::Systems systems;

  void Describe(Schema& s) {
    s.Doc(
        "Solves A X = B for a triangular A. A zero on the diagonal gives "
        "infinities or NaN in that system alone.");
    DescribeSystem(s, "A", "[..., n, n]. Only one triangle is read.")
        .Arg("lower", &form.lower, "Whether that is the lower triangle.")
        .Arg("adjoint", &form.adjoint, "Solve A^H X = B.");
  }

  void Prepare(Shapes& s) {
    systems = PrepareSystems(s, "A");
    s.SetMultiplyAdds(Substitutions(systems));
    s.AllowInPlace(1, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> x) const {
    kernels::TriangularSolve<T>(ctx, systems, form, a.data(), b.data(),
                                x.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value da = SystemGradients(g, "TriangularSolve", form.adjoint);
    g.SetInputGrad(0, Triangle(g, da, form.lower));
  }

  template <class T>
  void Reference(In<T> a, In<T> b, Result<T> x) const {
    Assign(x, SolveEach(a, b, [this](const PlainMatrix& m) {
             const PlainMatrix triangle = m.Triangle(form.lower);
             return form.adjoint ? triangle.Adjoint() : triangle;
           }));
  }

  void Examples(Samples& s) const {
    SystemExamples(s, {{"lower", s.Size(0, 1)}, {"adjoint", s.Size(0, 1)}});
    s.Add("on paper", {Given({2, 2}, {2, 9, 1, 4}), Given({2, 1}, {2, 9})})
        .Gives({Given({2, 1}, {1, 2})});
  }
};

struct CholeskySolve {
  kernels::Systems forward, backward;

  void Describe(Schema& s) {
    s.Doc("Solves L L^H X = B.");
    DescribeSystem(s, "L", "[..., n, n]. Only the lower triangle is read.");
  }

  void Prepare(Shapes& s) {
    backward = forward = PrepareSystems(s, "L");
    backward.b_batch = forward.batch;
    s.SetMultiplyAdds(2 * Substitutions(forward));
    s.AllowInPlace(1, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> l, In<T> b, Out<T> x) const {
    kernels::TriangularSolve<T>(ctx, forward, kernels::TriangleForm{}, l.data(),
                                b.data(), x.data());
    kernels::TriangularSolve<T>(ctx, backward,
                                kernels::TriangleForm{.adjoint = true},
                                l.data(), x.data(), x.data());
  }

  void Expand(Builder& b) const {
    const Value half_way = b.Op("TriangularSolve", b.inputs());
    b.SetOutput(
        0, b.Op("TriangularSolve", {b.input(0), half_way}, {{"adjoint", 1}}));
  }

  template <class T>
  void Reference(In<T> l, In<T> b, Result<T> x) const {
    Assign(x, SolveEach(l, b, [](const PlainMatrix& m) {
             return m.Triangle(true) * m.Triangle(true).Adjoint();
           }));
  }

  void Examples(Samples& s) const {
    SystemExamples(s, {});
    s.Add("on paper", {Given({2, 2}, {2, 0, 1, 3}), Given({2, 1}, {8, 22})})
        .Gives({Given({2, 1}, {1, 2})});
  }
};

constexpr char kSingularDoc[] =
    "A matrix that is singular to working precision is an error, unless `info` "
    "is named. Bad scaling of its rows or columns does not make it so.";

Sample RoundedRankTwo() {
  return Given({3, 3}, {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9});
}

struct MatrixSolve {
  bool adjoint = false;
  kernels::Systems systems;

  void Describe(Schema& s) {
    s.Doc(fmt::format("Solves A X = B by LU with partial pivoting. {}",
                      kSingularDoc));
    DescribeSystem(s, "A", "[..., n, n]")
        .Output("info",
                "[...] int32, for each system: 0, or 1 if its matrix is "
                "singular. That system's X is all NaN.",
                kSwitch | kNoGradient)
        .Arg("adjoint", &adjoint, "Solve A^H X = B.");
  }

  void Prepare(Shapes& s) {
    systems = PrepareSystems(s, "A");
    s.SetMultiplyAdds(Cubes({systems.a_batch.size(), systems.n}) / 3 +
                      2 * Substitutions(systems));
    s.SetOutput(1, BatchOfBoth(s));
    if (!s.wants_output(1)) s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> x,
           Out<int32_t> info) const {
    kernels::MatrixSolve(ctx, systems, adjoint, a.data(), b.data(), x.data(),
                         InfoOrNull(info));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, SystemGradients(g, "MatrixSolve", adjoint));
  }

  template <class T>
  void Reference(In<T> a, In<T> b, Result<T> x, Result<int32_t> info) const {
    Assign(x, SolveEach(a, b, [this](const PlainMatrix& m) {
             return adjoint ? m.Adjoint() : m;
           }));
    info.Resize(x.shape().First(-2));
  }

  void Examples(Samples& s) const {
    SystemExamples(s, {{"adjoint", s.Size(0, 1)}});
    s.Add("needs pivoting",
          {Given({2, 2}, {0, 2, 1, 1}), Given({2, 1}, {4, 3})})
        .Gives({Given({2, 1}, {1, 2})});
    s.Add("singular", {Given({2, 2}, {1, 2, 2, 4}), Given({2, 1}, {1, 1})})
        .Fails("the matrix is singular");
    s.Add("singular but for rounding",
          {RoundedRankTwo(), Given({3, 1}, {1, 0, 0})})
        .Fails("the matrix is singular");
    const int64_t n = s.Size(0, 9);
    s.Add("with info", {WellConditioned({s.Size(0, 20), n, n}),
                        Uniform({2, 1, n, s.Size(0, 3)}, -1, 1)})
        .Outputs(2);
  }
};

struct MatrixInverse {
  kernels::Systems systems;

  void Describe(Schema& s) {
    s.Doc(fmt::format("Inverts matrices by LU with partial pivoting. {}",
                      kSingularDoc))
        .Input("A", "[..., n, n]")
        .Output("Y", "Like A.")
        .Output(
            "info",
            "[...] int32: 0, or 1 for a singular matrix, whose Y is all NaN.",
            kSwitch | kNoGradient)
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const kernels::Squares size = ExpectSquares(s.input(0), "A");
    const Shape batch = s.input(0).First(-2);
    systems = {batch, batch, batch, size.n, size.n};
    s.SetOutput(0, s.input(0));
    s.SetMultiplyAdds(Cubes(size) * 4 / 3);
    s.SetOutput(1, batch);
    if (!s.wants_output(1)) s.MayFail();
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> y, Out<int32_t> info) const {
    kernels::MatrixSolve<T>(ctx, systems, false, a.data(), nullptr, y.data(),
                            InfoOrNull(info));
  }

  void Gradient(GradientBuilder& g) const {
    const Value y = g.output(0), minus = Scaled(g, g.output_grad(0), -1);
    g.SetInputGrad(0, Product(g, Product(g, y, minus, kFirst), y, kSecond));
  }

  template <class T>
  void Reference(In<T> a, Result<T> y, Result<int32_t> info) const {
    info.Resize(a.shape().First(-2));
    y.Resize(a.shape());
    for (int64_t i = 0; i < a.shape().First(-2).size(); ++i) {
      PlainMatrix(a, i).Solve(PlainMatrix::Identity(a.dim(-1))).Store(y, i);
    }
  }

  void Examples(Samples& s) const {
    const int64_t large = s.Size(0, 70), small = s.Size(0, 9);
    s.Add("one matrix", {WellConditioned({large, large})});
    s.Add("small matrices", {WellConditioned({2, s.Size(0, 9), small, small})});
    s.Add("needs pivoting", {Given({2, 2}, {0, 2, 1, 1})})
        .Gives({Given({2, 2}, {-0.5, 1, 0.5, 0})});
    s.Add("singular", {Given({2, 1, 1}, {1, 0})})
        .Fails("matrix [1] is singular");
    s.Add("singular but for rounding", {RoundedRankTwo()})
        .Fails("the matrix is singular");
    s.Add("with info", {WellConditioned({s.Size(0, 20), small, small})})
        .Outputs(2);
  }
};

}  // namespace

void RegisterSolves(Registry& r) {
  r.AddRealAndComplex<TriangularSolve>("TriangularSolve");
  r.AddRealAndComplex<CholeskySolve>("CholeskySolve");
  r.AddRealAndComplex<MatrixSolve>("MatrixSolve");
  r.AddRealAndComplex<MatrixInverse>("MatrixInverse");
}

}  // namespace doppio::linalg
