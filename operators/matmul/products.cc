// MatMul and BatchMatMul.

#include <algorithm>
#include <optional>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gemm_tiny.h"
#include "doppio/operators/matmul/matrix_layout.h"

namespace doppio::matmul {
namespace {

// How one input is read as a batch of matrices.
struct Side {
  std::optional<int64_t> axis;  // If given, the input is one matrix.
  bool trans = false, adjoint = false;
  Shape batch;
  MatrixLayout matrix;
  bool is_vector = false;

  bool flipped() const { return trans || adjoint; }

  void Prepare(const Shape& shape, bool left) {
    const char name = left ? 'a' : 'b';
    DOPPIO_ENFORCE(!(trans && adjoint),
                   "trans_{0} and adj_{0} cannot both be set", name);
    DOPPIO_ENFORCE(shape.rank() > 0, "{} must not be a scalar",
                   left ? 'A' : 'B');
    is_vector = !axis && shape.rank() == 1;
    if (axis) {
      matrix = MatrixLayout::Of(shape, shape.Axis(*axis), flipped());
    } else if (is_vector) {
      matrix = {left ? 1 : shape[0], left ? shape[0] : 1, flipped()};
    } else {
      batch = shape.First(-2);
      matrix = MatrixLayout::Of(shape.From(-2), 1, flipped());
    }
  }
};

struct Sides {
  Side a, b;

  void DescribeTransposes(Schema& s) {
    s.Arg("trans_a", &a.trans, "Whether to transpose A.")
        .Arg("trans_b", &b.trans, "Whether to transpose B.");
  }
  void DescribeAxes(Schema& s) {
    s.Arg("axis_a", &a.axis, "A is a matrix whose columns begin at this axis.")
        .Arg("axis_b", &b.axis,
             "B is a matrix whose columns begin at this axis.");
  }

  // Returns the shape of the batch of products.
  Shape Prepare(const Shape& left, const Shape& right) {
    a.Prepare(left, true);
    b.Prepare(right, false);
    DOPPIO_ENFORCE(
        a.matrix.cols == b.matrix.rows,
        "cannot multiply {}{} by {}{}: the inner extents are {} and {}", left,
        a.flipped() ? " transposed" : "", right,
        b.flipped() ? " transposed" : "", a.matrix.cols, b.matrix.rows);
    return Broadcast(a.batch, b.batch)
        .Append(a.matrix.rows)
        .Append(b.matrix.cols);
  }
};

// For references: the matrix in `part` that broadcasts to number i of `whole`.
int64_t MatrixFor(int64_t i, const Shape& whole, const Shape& part) {
  int64_t at = 0, stride = 1;
  for (int axis = -1; axis >= -part.rank(); --axis) {
    at += i % whole[axis] % part[axis] * stride;
    i /= whole[axis];
    stride *= part[axis];
  }
  return at;
}

struct MatMul {
  bool batched;
  Sides sides;
  bool broadcast = false;
  // The batch's axes from the last to the first, merged where they can be.
  kernels::NestedBatch nest;

  void Describe(Schema& s) {
    s.Doc(batched
              ? "Matrix products over the last two axes; the others are a "
                "batch, and broadcast. A vector counts as a row "
                "on the left and a column on the right, and its axis is "
                "dropped; two vectors give [1]."
              : "The matrix product, with each input flattened to a matrix.")
        .Input("A", batched ? "[..., m, k]" : "[m, k]")
        .Input("B", batched ? "[..., k, n]" : "[k, n]")
        .Output("Y", batched ? "[..., m, n]" : "[m, n]")
        .Aggregates(Aggregation::kSum)
        .OnDevice()
        .FusesAs(&MatMul::AsDense)
        .StacksAs(&MatMul::ForStackedA);
    sides.DescribeTransposes(s);
    if (!batched) return sides.DescribeAxes(s);
    s.Arg("adj_a", &sides.a.adjoint, "Whether to transpose and conjugate A.")
        .Arg("adj_b", &sides.b.adjoint, "Whether to transpose and conjugate B.")
        .Arg("broadcast", &broadcast,
             "Makes no difference: batches always broadcast.");
  }

  std::optional<Equivalent> AsDense(const Arguments& /*args*/,
                                    std::span<const int> ranks) const {
    const auto plain = [](const Side& side) {
      return !side.flipped() && !side.axis;
    };
    const bool fits =
        ranks[1] == 2 && (batched ? ranks[0] >= 2 : ranks[0] == 2);
    if (!fits || !plain(sides.a) || !plain(sides.b)) return std::nullopt;
    return Equivalent{"FusedDense", {{"axis", -1}}};
  }

  std::optional<Equivalent> ForStackedA(const Arguments& args,
                                        std::span<const int> ranks) const {
    const Side &a = sides.a, &b = sides.b;
    if (ranks[1] != 2) return std::nullopt;
    if (batched) {
      // Stacked vectors would be taken for one matrix, and transposed.
      if (ranks[0] == 1 && a.flipped()) return std::nullopt;
      return Equivalent{"", args};
    }
    if (ranks[0] != 2 || a.axis != 1 || b.axis != 1) return std::nullopt;
    return Equivalent{"BatchMatMul",
                      {{"trans_a", a.trans}, {"trans_b", b.trans}}};
  }

  void Prepare(Shapes& s) {
    const Shape full = sides.Prepare(s.input(0), s.input(1));
    Side &a = sides.a, &b = sides.b;
    Shape y = b.is_vector ? full.Without(-1) : full;
    if (a.is_vector && y.rank() > 1) y = y.Without(b.is_vector ? -1 : -2);
    s.SetOutput(0, y);
    s.SetMultiplyAdds(static_cast<double>(y.size()) * a.matrix.cols);
    if (y.size() == 0) return;
    if (b.batch.size() == 1 && (!a.flipped() || a.batch.size() == 1)) {
      a.matrix.rows *= a.batch.size();
      if (std::max(b.matrix.rows, b.matrix.cols) > kernels::kTiny)
        PackIfConstant(s, 1, a.matrix.rows, b.matrix);
      return;
    }
    PlanLoops(full.First(-2));
  }

  void PlanLoops(const Shape& batch) {
    const Side &a = sides.a, &b = sides.b;
    int64_t a_step = a.matrix.stored().size(),
            b_step = b.matrix.stored().size();
    int64_t c_step = a.matrix.rows * b.matrix.cols;
    auto& [loops, depth, repeats] = nest;
    depth = 0;
    for (int axis = -1; axis >= -batch.rank(); --axis) {
      const int64_t count = batch[axis];
      if (count == 1) continue;
      const bool in_a = -axis <= a.batch.rank() && a.batch[axis] == count;
      const bool in_b = -axis <= b.batch.rank() && b.batch[axis] == count;
      const kernels::Batch next{count, in_a * a_step, in_b * b_step, c_step};
      kernels::Batch& last = loops[std::max(depth - 1, 0)];
      if (depth > 0 && next.a_step == last.count * last.a_step &&
          next.b_step == last.count * last.b_step) {
        last.count *= count;
      } else {
        loops[depth++] = next;
      }
      if (in_a) a_step *= count;
      if (in_b) b_step *= count;
      c_step *= count;
    }
    repeats = batch.size() / loops[0].count;
  }

  template <class T>
  void Run(const Context& ctx, In<T> a, In<T> b, Out<T> y) const {
    if (y.size() == 0) return;
    const MatrixLayout &left = sides.a.matrix, &right = sides.b.matrix;
    kernels::Product<T> product = {left.At(a.data()),
                                   right.At(b.data()),
                                   {y.data(), left.rows, right.cols}};
    right.FindPacked(ctx, b, product);
    kernels::BroadcastGemm<T>(ctx, product, nest,
                              {sides.a.adjoint, sides.b.adjoint});
  }

  void Gradient(GradientBuilder& g) const {
    const bool flip_a = sides.a.flipped(), flip_b = sides.b.flipped();
    Arguments reading = {{"trans_a", flip_a}, {"trans_b", flip_b}};
    if (!batched)
      reading = reading.With({"axis_a", *sides.a.axis})
                    .With({"axis_b", *sides.b.axis});
    const Values m = g.Op(
        "AsMatrices", {g.input(0), g.input(1), g.output_grad(0)}, reading, 3);
    // A transpose is the adjoint of the conjugate.
    const auto conjugate_if = [&](bool trans, Value x) {
      return trans ? g.Op("Conj", {x}) : x;
    };
    const auto product = [&](Value x, bool adj_x, Value y, bool adj_y) {
      return g.Op("BatchMatMul", {x, y}, {{"adj_a", adj_x}, {"adj_b", adj_y}});
    };
    const Value a = conjugate_if(sides.a.trans, m[0]),
                b = conjugate_if(sides.b.trans, m[1]), dy = m[2];
    const Value d[] = {
        flip_a ? product(b, flip_b, dy, true) : product(dy, false, b, !flip_b),
        flip_b ? product(dy, true, a, flip_a) : product(a, !flip_a, dy, false)};
    for (const int i : {0, 1}) {
      const Value sum = conjugate_if((i == 0 ? sides.a : sides.b).trans,
                                     g.SumLike(d[i], m[i]));
      g.SetInputGrad(i, g.Op("ResizeLike", {sum, g.input(i)}));
    }
  }

  template <class T>
  void Reference(In<T> a, In<T> b, Result<T> y) const {
    Sides read = sides;
    read.a.Prepare(a.shape(), true);
    read.b.Prepare(b.shape(), false);
    const int64_t m = read.a.matrix.rows, k = read.a.matrix.cols,
                  n = read.b.matrix.cols;
    const Shape batch = Broadcast(read.a.batch, read.b.batch);
    Shape shape = read.a.is_vector ? batch : batch.Append(m);
    if (!read.b.is_vector || read.a.is_vector) shape = shape.Append(n);
    y.Resize(shape);
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t i = e / n % m, j = e % n;
      const T* left =
          a.data() + MatrixFor(e / n / m, batch, read.a.batch) * m * k;
      const T* right =
          b.data() + MatrixFor(e / n / m, batch, read.b.batch) * k * n;
      for (int64_t p = 0; p < k; ++p) {
        const T u = left[read.a.flipped() ? p * m + i : i * k + p],
                v = right[read.b.flipped() ? j * k + p : p * n + j];
        y[e] += (read.a.adjoint ? Conjugate(u) : u) *
                (read.b.adjoint ? Conjugate(v) : v);
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 9), k = s.Size(0, 20), n = s.Size(0, 20),
                  count = s.Size(0, 6);
    s.Add("on paper", {Given({1, 2}, {1, 2}), Given({2, 2}, {1, 2, 3, 4})})
        .Gives({Given({1, 2}, {7, 10})});
    s.Add("plain", {Normal({m, k}), Normal({k, n})});
    s.Add("transposed", {Normal({k, m}), Normal({n, k})},
          {{"trans_a", 1}, {"trans_b", 1}});
    s.Add("wrong shape", {Normal({2, 3}), Normal({4, 2})})
        .Fails("inner extents");
    if (!batched) {
      s.Add("axes", {Normal({2, m, 3}), Normal({n, 1, 3})},
            {{"axis_a", 2}, {"axis_b", -2}, {"trans_b", 1}});
      return;
    }
    s.Add("batch", {Normal({count, 3, m}), Normal({count, 3, 2})},
          {{"adj_a", 1}});
    s.Add("shared A", {Normal({m, 3}), Normal({count, 3, n})});
    s.Add("shared B", {Normal({count, m, 3}), Normal({2, 3})}, {{"adj_b", 1}});
    s.Add("crossed", {Normal({2, 1, 3, 2}), Normal({count, 4, 3})},
          {{"trans_a", 1}, {"adj_b", 1}});
    s.Add("vector A", {Normal({k}), Normal({count, k, 2})}, {{"adj_a", m % 2}});
    s.Add("vector B", {Normal({count, 2, k}), Normal({k})},
          {{"trans_b", m % 2}});
    s.Add("vectors", {Normal({k}), Normal({k})});
    s.Add("both flips", {Normal({2, 2}), Normal({2, 2})},
          {{"trans_a", 1}, {"adj_a", 1}})
        .Fails("both");
  }
};

// Lets a gradient rule, which cannot see ranks, work on matrices alone.
struct AsMatrices {
  Sides sides;

  void Describe(Schema& s) {
    s.GradientOf("BatchMatMul")
        .Doc(
            "The factors of a product and its result, each reshaped to the "
            "matrices that it stands for. It costs nothing.")
        .Input("A")
        .Input("B")
        .Input("Y")
        .Output("A_matrices", "", kOptional)
        .Output("B_matrices", "", kOptional)
        .Output("Y_matrices", "", kOptional);
    sides.DescribeTransposes(s);
    sides.DescribeAxes(s);
  }

  // Apart, so that each is read only if its own result is.
  void Expand(Builder& b) const {
    for (const int i : {0, 1, 2}) {
      if (!b.has_output(i)) continue;
      b.SetOutput(i, b.Op("AsMatrix", {b.input(i), b.input(0), b.input(1)},
                          b.args().With({"which", i})));
    }
  }

  void Gradient(GradientBuilder& g) const {
    for (const int i : {0, 1, 2}) {
      g.SetInputGrad(i, g.has_output_grad(i)
                            ? g.Op("ResizeLike", {g.output_grad(i), g.input(i)})
                            : Value());
    }
  }
};

struct AsMatrix {
  Sides sides;
  int64_t which = 0;

  void Describe(Schema& s) {
    s.Doc("One of the results of AsMatrices. It costs nothing.")
        .Input("X", "A, B or their product.")
        .Input("A", "Only its shape matters.", kShapeOnly)
        .Input("B", "Likewise.", kShapeOnly)
        .Output("X_matrices")
        .Arg("which", &which, "0 if X is A, 1 if it is B, and 2 otherwise.")
        .Reshapes();
    sides.DescribeTransposes(s);
    sides.DescribeAxes(s);
  }

  Shape ShapeFor(const Shape& a, const Shape& b) const {
    Sides read = sides;
    const Shape product = read.Prepare(a, b);
    if (which != 0 && which != 1) return product;
    const Side& side = which == 0 ? read.a : read.b;
    return side.batch.Concat(side.matrix.stored());
  }

  void Prepare(Shapes& s) const {
    s.SetOutputView(0, 0, ShapeFor(s.input(1), s.input(2)));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike", {g.output_grad(0), g.input(0)}));
  }

  template <class T>
  void Reference(In<T> x, AnyIn a, AnyIn b, Result<T> y) const {
    y.Resize(ShapeFor(a.shape(), b.shape()));
    std::copy_n(x.data(), x.size(), y.data());
  }

  void Examples(Samples& s) const {
    const Sample a = Given({2}, {1, 2}), b = Normal({3, 2, 1});
    s.Add("a vector on the left", {a, a, b}).Gives({Given({1, 2}, {1, 2})});
    s.Add("a vector on the right", {a, Normal({3, 2}), a}, {{"which", 1}})
        .Gives({Given({2, 1}, {1, 2})});
    s.Add("the product", {Normal({3, 1}), a, b}, {{"which", 2}});
  }
};

}  // namespace

void RegisterProducts(Registry& r) {
  r.AddRealAndComplex<MatMul>("MatMul", {false, {{1}, {1}}});
  r.AddRealAndComplex<MatMul>("BatchMatMul", {true});
  r.AddRealAndComplex<AsMatrices>("AsMatrices");
  r.AddRealAndComplex<AsMatrix>("AsMatrix");
}

}  // namespace doppio::matmul
