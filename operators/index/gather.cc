// Gather, and SparseToDense, its adjoint.

#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gather.h"

namespace doppio::indexing {
namespace {

struct Lookup : kernels::TableLookup {
  int64_t axis = 0;
  std::optional<bool> wrap_indices = {};

  void DescribeLookup(Schema& s) {
    s.OnDevice()
        .Arg("axis", &axis, "The axis that is indexed.")
        .Arg("match_outer", &match_outer,
             "Whether `indices` begins with the table's axes before `axis`, so "
             "that each of those slices has its own indices.")
        .Arg("wrap_indices", &wrap_indices,
             "Whether a negative index counts from the end. By default it does "
             "if `axis` is 0.");
  }

  bool Wraps() const { return wrap_indices.value_or(axis == 0); }
  Arguments LookupArguments() const {
    Arguments args;
    if (axis != 0) args.Set({"axis", axis});
    if (match_outer) args.Set({"match_outer", 1});
    if (wrap_indices) args.Set({"wrap_indices", *wrap_indices});
    return args;
  }

  // Returns the shape of the rows taken.
  Shape Plan(const Shape& table, const Shape& indices) {
    const int along = table.Axis(axis);
    const Shape before = table.First(along), after = table.From(along + 1);
    DOPPIO_ENFORCE(!match_outer || (indices.rank() >= along &&
                                    indices.First(along) == before),
                   "with match_outer, indices must begin with {}, got {}",
                   before, indices);
    const Shape own = match_outer ? indices.From(along) : indices;
    outer = before.size();
    extent = table[along];
    count = own.size();
    width = after.size();
    return before.Concat(own).Concat(after);
  }

  // For references: the position in the table of element i of the rows taken.
  int64_t InTable(int64_t i, const Shape& table, const Shape& taken,
                  Indices indices) const {
    const int along = table.Axis(axis);
    const int64_t inner = table.From(along + 1).size();
    const int64_t each = taken.From(along).size() / inner;
    const int64_t row = i / inner;
    const int64_t index = indices[match_outer ? row : row % each];
    return (row / each * table[along] + (index + table[along]) % table[along]) *
               inner +
           i % inner;
  }
};

struct Gather : Lookup {
  bool batch = false;

  void Describe(Schema& s) {
    s.Doc(batch ? "Gather, along axis 1 by default."
                : "Takes the slices of a table that `indices` names. The axes "
                  "of `indices` take the place of `axis`.")
        .Input("data", "The table.", kNarrow)
        .Input("indices", "Of any shape.", kNoGradient)
        .Output("Y");
    DescribeLookup(s);
  }

  void Prepare(Shapes& s) { s.SetOutput(0, Plan(s.input(0), s.input(1))); }

  void Run(const Context& ctx, AnyIn data, Indices indices, AnyOut y) const {
    kernels::Gather(ctx, *this, {indices, Wraps()}, y.dtype(), data.raw(),
                    y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("SparseToDense", {g.input(1), g.output_grad(0), g.input(0)},
                LookupArguments()));
  }

  template <class T>
  void Reference(In<T> data, Indices indices, Result<T> y) const {
    const int along = data.shape().Axis(axis);
    y.Resize((match_outer ? Shape() : data.shape().First(along))
                 .Concat(indices.shape())
                 .Concat(data.shape().From(along + 1)));
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = data[InTable(i, data.shape(), y.shape(), indices)];
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = s.Size(1, 7), k = s.Size(0, 30);
    s.Add("rows", {Normal({n, 3, s.Size(0, 9)}), Integers({k}, 0, 1)});
    s.Add("matched", {Normal({m, n, 2}), Integers({m, k}, 0, n)},
          {{"axis", 1}, {"match_outer", 1}});
    s.Add("negative", {Normal({2, 2}), GivenIntegers({-1})}, {{"axis", 1}})
        .Fails("index -1");
    if (batch) return;
    s.Add("on paper", {Given({3}, {0, 0, 1}), GivenIntegers({2, 0, -1})})
        .Gives({Given({3}, {1, 0, 1})});
    s.Add("wrapped", {Normal({n, m}), Integers({2, k}, -n, n)});
    s.Add("last axis", {Normal({m, n}), Integers({k}, 0, n)}, {{"axis", -1}});
    s.Add("one index", {Normal({n, m}), Integers({}, 0, n)});
    s.Add("beyond", {Normal({2}), GivenIntegers({2})}).Fails("out of range");
    s.Add("unmatched", {Normal({2, 2}), Integers({3, 1}, 0, 2)},
          {{"axis", 1}, {"match_outer", 1}})
        .Fails("must begin with [2]");
  }
};

struct SparseToDense : Lookup {
  int64_t output_first_dim = -1;

  void Describe(Schema& s) {
    s.Doc(
         "Adds slices into a table of zeros, where `indices` says. It is the "
         "gradient of Gather.")
        .Input("indices", "Of any shape. They may repeat.", kNoGradient)
        .Input("values", "Shaped as Gather would give them.")
        .Input("like", "Y has its extents up to and including `axis`.",
               kOptional | kShapeOnly)
        .Input("start", "Like Y. The table to add to, in place of zeros.",
               kOptional)
        .Output("Y")
        .HasEpilogue({.residual = 3})
        .Arg("output_first_dim", &output_first_dim,
             "Y's first extent, in place of `like`.");
    DescribeLookup(s);
  }

  Shape TableShape(const Shape& indices, const Shape& values,
                   const Shape& like) const {
    const int along = like.Axis(axis);
    const int used = (match_outer ? 0 : along) + indices.rank();
    DOPPIO_ENFORCE(used <= values.rank(), "values {} do not go with indices {}",
                   values, indices);
    return like.First(along + 1).Concat(values.From(used));
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(s.has_input(2) != (output_first_dim >= 0),
                   "give either the input `like` or output_first_dim");
    const Shape y =
        TableShape(s.input(0), s.input(1),
                   s.has_input(2) ? s.input(2) : Shape{output_first_dim});
    s.ExpectInput(1, Plan(y, s.input(0)));
    s.ExpectInput(3, y);
    s.SetOutput(0, y);
    if (s.has_input(3)) s.AllowInPlace(3, 0);
  }

  template <class T>
  void Run(const Context& ctx, Indices indices, In<T> values, AnyIn /*like*/,
           In<T> start, Out<T> y) const {
    kernels::ScatterAdd(ctx, *this, {indices, Wraps()}, y.dtype(),
                        values.data(), start.data(), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        1, g.Op("Gather", {g.output_grad(0), g.input(0)}, LookupArguments()));
    g.SetInputGrad(3, g.output_grad(0));
  }

  template <class T>
  void Reference(Indices indices, In<T> values, AnyIn like, In<T> start,
                 Result<T> y) const {
    y.Resize(like.present() ? like.shape()
                            : Shape{output_first_dim}.Concat(
                                  values.shape().From(indices.shape().rank())));
    if (start.present()) std::copy_n(start.data(), y.size(), y.data());
    for (int64_t i = 0; i < values.size(); ++i) {
      y[InTable(i, y.shape(), values.shape(), indices)] += values[i];
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 20), n = s.Size(1, 7), k = s.Size(0, 12);
    s.Add("on paper", {GivenIntegers({2, 0, 2}), Given({3}, {1, 2, 4})},
          {{"output_first_dim", 4}})
        .Gives({Given({4}, {2, 0, 5, 0})});
    s.Add("rows", {Integers({k, 2}, 0, n), Normal({k, 2, m}), Normal({n, m})});
    s.Add("onto a table", {Integers({k}, 0, n), Normal({k, m}), Normal({n, m}),
                           Normal({n, m})});
    s.Add("columns", {Integers({k}, 0, n), Normal({m, k}), Normal({m, n})},
          {{"axis", 1}});
    s.Add("matched",
          {Integers({m, k}, 0, n), Normal({m, k, 2}), Normal({m, n, 2})},
          {{"axis", 1}, {"match_outer", 1}});
    s.Add("wrong shape", {GivenIntegers({0}), Normal({2}), Normal({3})})
        .Fails("values must be [1]");
    s.Add("beyond", {GivenIntegers({3}), Normal({1}), Normal({3})})
        .Fails("out of range");
  }
};

}  // namespace

void RegisterGathers(Registry& r) {
  r.Add<Gather>("Gather");
  r.Add<Gather>("BatchGather", {{{}, 1}, true});
  r.Add<SparseToDense, float, double, Complex64, Complex128>("SparseToDense");
}

}  // namespace doppio::indexing
