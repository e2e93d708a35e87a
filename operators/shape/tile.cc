// Operators that repeat a tensor, and SumTiles, their adjoint.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

// How often `tile` fits into `whole` along each axis.
Ints Repeats(const Shape& tile, const Shape& whole) {
  Ints repeats;
  bool fits = tile.rank() == whole.rank();
  for (int i = 0; fits && i < tile.rank(); ++i) {
    repeats.push_back(tile[i] == 0 ? 1 : whole[i] / tile[i]);
    fits = repeats[i] * tile[i] == whole[i];
  }
  DOPPIO_ENFORCE(fits, "{} does not tile {}", tile, whole);
  return repeats;
}

// For references: the element of the tile that lies at position i.
int64_t InTile(int64_t i, const Shape& whole, const Shape& tile) {
  Ints at = Coordinates(i, whole);
  for (int axis = 0; axis < tile.rank(); ++axis) at[axis] %= tile[axis];
  return Position(at, tile);
}

template <class T>
void PlainTiling(In<T> x, const Shape& shape, Result<T> y) {
  y.Resize(shape);
  for (int64_t i = 0; i < y.size(); ++i) y[i] = x[InTile(i, shape, x.shape())];
}

struct Tiling {
  kernels::CopyPlan plan;

  void Plan(Shapes& s, const Ints& repeats) {
    const Shape& x = s.input(0);
    Shape y;
    for (int i = 0; i < x.rank(); ++i) {
      DOPPIO_ENFORCE(repeats[i] >= 0, "cannot repeat {} times", repeats[i]);
      y = y.Append(CheckedMul(x[i], repeats[i]));
    }
    const Ints from = kernels::StridesOf(x), to = kernels::StridesOf(y);
    std::vector<kernels::CopyAxis> loops;
    for (int i = 0; i < x.rank(); ++i) {
      loops.push_back({repeats[i], 0, x[i] * to[i]});
      loops.push_back({x[i], from[i], to[i]});
    }
    plan = {s.dtype(0), loops};
    if (y == x) {
      s.SetOutputView(0, 0, y);
    } else {
      s.SetOutput(0, y);
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("SumTiles", {g.output_grad(0), g.input(0)}));
  }
};

struct Tile : Tiling {
  int64_t tiles = 1, axis = 0;

  void Describe(Schema& s) {
    s.Doc("Repeats X along one axis.")
        .Input("X", "", kNarrow)
        .Input("tiles", "In place of the argument.", kOptional | kValue)
        .Input("axis", "In place of the argument.", kOptional | kValue)
        .Output("Y")
        .Arg("tiles", &tiles, "How often.")
        .Arg("axis", &axis, "The axis.")
        .OnDevice();
  }
  void Prepare(Shapes& s) {
    s.ExpectSize(1, 1);
    s.ExpectSize(2, 1);
    Ints repeats(s.input(0).rank(), 1);
    repeats[s.input(0).Axis(s.has_input(2) ? s.ints(2)[0] : axis)] =
        s.has_input(1) ? s.ints(1)[0] : tiles;
    Plan(s, repeats);
  }
  void Run(const Context& ctx, AnyIn x, Indices /*tiles*/, Indices /*axis*/,
           AnyOut y) const {
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }
  template <class T>
  void Reference(In<T> x, Indices count, Indices where, Result<T> y) const {
    const int64_t along = ValuesOr(where, {axis})[0];
    const int64_t extent = x.dim(along) * ValuesOr(count, {tiles})[0];
    PlainTiling(x, x.shape().With(along, extent), y);
  }
  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 5), b = s.Size(1, 20), count = s.Size(0, 4);
    s.Add("on paper", {Given({2}, {1, 0})}, {{"tiles", 2}})
        .Gives({Given({4}, {1, 0, 1, 0})});
    s.Add("arguments", {Normal({a, 2, b})}, {{"tiles", count}, {"axis", 1}});
    s.Add("inputs",
          {Normal({b, a}), GivenIntegers({count}), GivenIntegers({-1})});
    s.Add("negative", {Normal({2})}, {{"tiles", -1}}).Fails("cannot repeat");
  }
};

struct NumpyTile : Tiling {
  void Describe(Schema& s) {
    s.Doc("Repeats X along every axis.")
        .Input("X", "", kNarrow)
        .Input("repeats", "How often, for each axis.", kValue)
        .Output("Y")
        .OnDevice();
  }
  void Prepare(Shapes& s) {
    s.ExpectInput(1, {s.input(0).rank()});
    Plan(s, s.ints(1));
  }
  void Run(const Context& ctx, AnyIn x, Indices /*repeats*/, AnyOut y) const {
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }
  template <class T>
  void Reference(In<T> x, Indices repeats, Result<T> y) const {
    Ints dims = Extents(x.shape());
    for (int i = 0; i < repeats.size(); ++i) dims[i] *= repeats[i];
    PlainTiling(x, Shape(dims), y);
  }
  void Examples(Samples& s) const {
    s.Add("three axes", {Normal({s.Size(0, 4), 1, s.Size(1, 9)}),
                         GivenIntegers({2, s.Size(0, 3), s.Size(1, 3)})});
    s.Add("too few", {Normal({2, 2}), GivenIntegers({2})}).Fails("must be [2]");
  }
};

struct TileLike : Tiling {
  void Describe(Schema& s) {
    s.Doc("Repeats X until it has the shape of `like`.")
        .Input("X")
        .Input("like", "Only its shape matters.", kShapeOnly)
        .Output("Y")
        .OnDevice();
  }
  void Prepare(Shapes& s) { Plan(s, Repeats(s.input(0), s.input(1))); }
  void Run(const Context& ctx, AnyIn x, AnyIn /*like*/, AnyOut y) const {
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }
  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    PlainTiling(x, like.shape(), y);
  }
  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 9);
    s.Add("matrix", {Normal({m, n}), Normal({2 * m, n * s.Size(0, 3)})});
    s.Add("wrong shape", {Normal({2}), Normal({3})}).Fails("does not tile");
  }
};

struct SumTiles {
  kernels::ReductionPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "The gradient of the tiling operators: cuts X into tiles of the shape "
         "of `like`, and adds them up.")
        .Input("X")
        .Input("like", "Only its shape matters.", kShapeOnly)
        .Output("Y")
        .OnDevice();
  }
  void Prepare(Shapes& s) {
    const Shape& tile = s.input(1);
    const Ints repeats = Repeats(tile, s.input(0));
    // X as axes that are in turn summed and kept.
    Ints dims;
    kernels::AxisSet summed = 0;
    for (int i = 0; i < tile.rank(); ++i) {
      if (repeats[i] != 1) {
        summed |= 1U << dims.size();
        dims.push_back(repeats[i]);
      }
      if (repeats[i] != 1 || dims.empty()) dims.push_back(1);
      dims.back() = CheckedMul(dims.back(), tile[i]);
    }
    DOPPIO_ENFORCE(std::ssize(dims) <= Shape::kMaxRank,
                   "{} repeats along too many axes of {}", tile, s.input(0));
    plan = {Shape(dims), summed};
    if (summed == 0) {
      s.SetOutputView(0, 0, tile);
    } else {
      s.SetOutput(0, tile);
    }
  }
  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*like*/, Out<T> y) const {
    kernels::Reduce(ctx, plan, kernels::Reducer::kSum, x.dtype(), x.raw(),
                    y.raw());
  }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("TileLike", {g.output_grad(0), g.input(0)}));
  }
  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    y.Resize(like.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      y[InTile(i, x.shape(), like.shape())] += x[i];
    }
  }
  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 9);
    s.Add("matrix", {Normal({2 * m, n * s.Size(0, 3)}), Normal({m, n})});
    s.Add("wrong shape", {Normal({3}), Normal({2})}).Fails("does not tile");
  }
};

}  // namespace

void RegisterTiles(Registry& r) {
  r.Add<Tile>("Tile");
  r.Add<NumpyTile>("NumpyTile");
  r.Add<TileLike>("TileLike");
  r.AddRealAndComplex<SumTiles>("SumTiles");
}

}  // namespace doppio::shape
