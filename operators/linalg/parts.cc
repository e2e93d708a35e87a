// Operators that move a matrix's entries: bands, diagonals, the adjoint, and
// the identity.

#include <algorithm>
#include <optional>
#include <vector>

#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/matrix_parts.h"
#include "doppio/operators/linalg/matrices.h"

namespace doppio::linalg {
namespace {

kernels::Matrices MatricesOf(const Shape& shape) {
  const int64_t m = shape[-2], n = shape[-1];
  return {shape.size() > 0 ? shape.size() / (m * n) : 0, m, n};
}

// For references: the row and the column of a batch's e-th element.
int64_t RowOf(const Shape& shape, int64_t e) {
  return e / shape[-1] % shape[-2];
}
int64_t ColumnOf(const Shape& shape, int64_t e) { return e % shape[-1]; }

Shape DiagonalShape(const Shape& shape) {
  ExpectMatrices(shape, "A");
  return shape.First(-2).Append(std::min(shape[-2], shape[-1]));
}

Value Zeros(Builder& b, Value like) {
  return b.Op("FillLike", {like}, {{"value", 0.0}});
}

struct MatrixBandPart {
  int64_t num_lower = -1, num_upper = -1;

  void Describe(Schema& s) {
    s.Doc("Keeps a band around the diagonal, and puts zeros outside it.")
        .Input("A", "[..., m, n]")
        .Output("Y", "Like A.")
        .Arg("num_lower", &num_lower,
             "The diagonals to keep below the main one; all if negative.")
        .Arg("num_upper", &num_upper, "The same above it.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    ExpectMatrices(s.input(0), "A");
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> y) const {
    kernels::BandPart(ctx, MatricesOf(a.shape()), num_lower, num_upper,
                      a.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("MatrixBandPart", {g.output_grad(0)}, g.args()));
  }

  template <class T>
  void Reference(In<T> a, Result<T> y) const {
    y.Resize(a.shape());
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t below = RowOf(a.shape(), e) - ColumnOf(a.shape(), e);
      if ((num_lower < 0 || below <= num_lower) &&
          (num_upper < 0 || -below <= num_upper)) {
        y[e] = a[e];
      }
    }
  }

  void Examples(Samples& s) const {
    s.Add("band", {Normal({s.Size(0, 3), s.Size(0, 9), s.Size(0, 9)})},
          {{"num_lower", s.Size(0, 5) - 1}, {"num_upper", s.Size(0, 5) - 1}});
    s.Add("on paper", {Given({2, 3}, {1, 2, 3, 4, 5, 6})},
          {{"num_lower", 0}, {"num_upper", 1}})
        .Gives({Given({2, 3}, {1, 2, 0, 0, 5, 6})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct MatrixDiagPart {
  kernels::CopyPlan plan;

  void Describe(Schema& s) {
    s.Doc("The main diagonal of each matrix.")
        .Input("A", "[..., m, n]")
        .Output("D", "[..., min(m, n)]")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, DiagonalShape(s.input(0)));
    const auto [count, m, n] = MatricesOf(s.input(0));
    const int64_t k = std::min(m, n);
    if (count > 0) plan = {s.type(), {{count, m * n, k}, {k, n + 1, 1}}};
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> d) const {
    kernels::Copy(ctx, plan, a.raw(), d.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("MatrixSetDiag", {Zeros(g, g.input(0)), g.output_grad(0)}));
  }

  template <class T>
  void Reference(In<T> a, Result<T> d) const {
    d.Resize(DiagonalShape(a.shape()));
    for (int64_t e = 0, next = 0; e < a.size(); ++e) {
      if (RowOf(a.shape(), e) == ColumnOf(a.shape(), e)) d[next++] = a[e];
    }
  }

  void Examples(Samples& s) const {
    s.Add("batch", {Normal({s.Size(0, 3), s.Size(0, 9), s.Size(0, 9)})});
    s.Add("on paper", {Given({2, 3}, {1, 2, 3, 4, 5, 6})})
        .Gives({Given({2}, {1, 5})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct MatrixSetDiag {
  void Describe(Schema& s) {
    s.Doc("Replaces the main diagonal of each matrix.")
        .Input("A", "[..., m, n]")
        .Input("D", "[..., min(m, n)]. The two batches broadcast.")
        .Output("Y", "[..., m, n]")
        .OnDevice();
  }

  kernels::Systems sources;  // Of 1 by 1, so that an offset is an index.

  void Prepare(Shapes& s) {
    const Shape &a = s.input(0), &d = s.input(1);
    const int64_t k = DiagonalShape(a)[-1];
    DOPPIO_ENFORCE(d.rank() >= 1 && d[-1] == k,
                   "D must be [..., {}], as A is {}, but is {}", k, a, d);
    const Shape batch = InContext(
        "the batches", [&] { return Broadcast(a.First(-2), d.First(-1)); });
    sources = {batch, a.First(-2), d.First(-1), 1, 1};
    s.SetOutput(0, batch.Concat(a.From(-2)));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> d, Out<T> y) const {
    if (y.size() == 0) return;
    kernels::SetDiag(ctx, MatricesOf(y.shape()), sources, a.data(), d.data(),
                     y.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value dy = g.output_grad(0), d = g.input(1);
    g.SetInputGrads(
        {g.SumLike(g.Op("MatrixSetDiag", {dy, Zeros(g, d)}), g.input(0)),
         g.SumLike(g.Op("MatrixDiagPart", {dy}), d)});
  }

  template <class T>
  void Reference(In<T> a, In<T> d, Result<T> y) const {
    // D as a batch of single rows broadcasts against A.
    const Shape rows = d.shape().First(-1).Append(1).Append(1);
    y.Resize(Broadcast(a.shape(), rows));
    const auto source = [&](const Shape& shape, int64_t e) {
      int64_t index = 0;
      for (int axis = -shape.rank(); axis < 0; ++axis) {
        const int64_t after = y.shape().From(axis).size() / y.shape()[axis];
        index = index * shape[axis] + e / after % shape[axis];
      }
      return index;
    };
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t i = RowOf(y.shape(), e);
      y[e] = i == ColumnOf(y.shape(), e) ? d[source(rows, e) * d.dim(-1) + i]
                                         : a[source(a.shape(), e)];
    }
  }

  void Examples(Samples& s) const {
    const int64_t count = s.Size(0, 3), m = s.Size(0, 9), n = s.Size(0, 9);
    s.Add("batch", {Normal({count, m, n}), Normal({count, std::min(m, n)})});
    s.Add("broadcast", {Normal({2, 1, n, n}), Normal({count, n})});
    s.Add("on paper", {Given({2, 2}, {1, 2, 3, 4}), Given({2}, {7, 8})})
        .Gives({Given({2, 2}, {7, 2, 3, 8})});
    s.Add("short diagonal", {Normal({3, 3}), Normal({2})}).Fails("D must be");
  }
};

struct MatrixAdjoint {
  void Describe(Schema& s) {
    s.Doc("The conjugate transpose of each matrix, whatever the batch's rank.")
        .Input("A", "[..., m, n]")
        .Output("Y", "[..., n, m]")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& a = s.input(0);
    ExpectMatrices(a, "A");
    s.SetOutput(0, a.With(-1, a[-2]).With(-2, a[-1]));
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, Out<T> y) const {
    kernels::Adjoint(ctx, MatricesOf(a.shape()), a.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("MatrixAdjoint", {g.output_grad(0)}));
  }

  template <class T>
  void Reference(In<T> a, Result<T> y) const {
    const int64_t m = a.dim(-2), n = a.dim(-1);
    y.Resize(a.shape().First(-2).Append(n).Append(m));
    for (int64_t e = 0; e < a.size(); ++e) {
      y[e - e % (m * n) + ColumnOf(a.shape(), e) * m + RowOf(a.shape(), e)] =
          Conjugate(a[e]);
    }
  }

  void Examples(Samples& s) const {
    s.Add("batch", {Normal({s.Size(0, 3), s.Size(0, 20), s.Size(0, 20)})});
    s.Add("on paper", {Given({2, 3}, {1, 2, 3, 4, 5, 6})})
        .Gives({Given({3, 2}, {1, 4, 2, 5, 3, 6})});
    s.Add("a vector", {Normal({3})}).Fails("at least 2 axes");
  }
};

struct Eye {
  std::optional<std::vector<int64_t>> shape;
  std::optional<DType> dtype;

  void Describe(Schema& s) {
    s.Doc("Identity matrices: ones on the main diagonal, and zeros elsewhere.")
        .Input("like", "[..., m, n]. Gives the shape, and the default type.",
               kOptional | kShapeOnly)
        .Output("Y", "[..., m, n]", kShapeOnly)
        .Arg("shape", &shape, "The shape, if there is no input.")
        .Arg("dtype", &dtype, "The type. With no input, float32 by default.")
        .OnDevice();
  }

  Shape ShapeOf(const Shape* like) const {
    DOPPIO_ENFORCE(!like != !shape, "give either an input or a shape");
    return like ? *like : Shape(*shape);
  }

  void Prepare(Shapes& s) {
    const Shape y = ShapeOf(s.has_input(0) ? &s.input(0) : nullptr);
    ExpectMatrices(y, "the result");
    s.SetType(dtype.value_or(s.has_input(0) ? s.dtype(0) : DType::kFloat32));
    s.SetOutput(0, y);
  }

  template <class T>
  void Run(const Context& ctx, AnyIn, Out<T> y) const {
    kernels::Eye(ctx, MatricesOf(y.shape()), y.data());
  }

  template <class T>
  void Reference(AnyIn like, Result<T> y) const {
    y.Resize(ShapeOf(like.present() ? &like.shape() : nullptr));
    for (int64_t e = 0; e < y.size(); ++e) {
      y[e] = RowOf(y.shape(), e) == ColumnOf(y.shape(), e) ? 1 : 0;
    }
  }

  void Examples(Samples& s) const {
    s.Add("like an input",
          {Normal({s.Size(0, 3), s.Size(0, 9), s.Size(0, 9)})});
    s.Add("on paper", {}, {{"shape", {2, 3}}})
        .Only({DType::kFloat32})
        .Gives({Given({2, 3}, {1, 0, 0, 0, 1, 0})});
    s.Add("no shape", {}).Fails("either an input or a shape");
  }
};

}  // namespace

void RegisterMatrixParts(Registry& r) {
  r.AddRealAndComplex<MatrixBandPart>("MatrixBandPart");
  r.AddRealAndComplex<MatrixDiagPart>("MatrixDiagPart");
  r.AddRealAndComplex<MatrixSetDiag>("MatrixSetDiag");
  r.AddRealAndComplex<MatrixAdjoint>("MatrixAdjoint");
  r.AddRealAndComplex<Eye>("Eye");
}

}  // namespace doppio::linalg
