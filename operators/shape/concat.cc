// Concat and Split, each the other's gradient.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

struct Parts {
  enum class Order { kNchw, kNhwc };

  std::optional<int64_t> axis;
  Order order = Order::kNchw;
  bool add_axis = false;
  std::vector<kernels::CopyPlan> plans;  // From the whole to each part.

  void DescribeAxis(Schema& s) {
    s.Arg("axis", &axis, "The axis of the whole along which the parts lie.")
        .Arg("order", &order, {"NCHW", "NHWC"},
             "Without `axis`, it stands for axis 1 or axis 3.")
        .Arg("add_axis", &add_axis, "Whether the parts lack that axis.")
        .OnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &Parts::WithChannelsLast);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    if (add_axis) return std::nullopt;
    const int64_t moved = LayoutRule::MovedAxis(Axis(), ranks[0]);
    return Equivalent{"", args.With({"axis", moved})};
  }

  int64_t Axis() const { return axis.value_or(order == Order::kNchw ? 1 : 3); }
  Arguments AxisArguments() const {
    return {{"axis", Axis()}, {"add_axis", add_axis}};
  }

  void Plan(DType type, const Shape& whole, const Ints& lengths) {
    const int along = whole.Axis(Axis());
    const int64_t rows = whole.First(along).size();
    const int64_t inner = whole.From(along + 1).size();
    const int64_t stride = whole.From(along).size();
    int64_t offset = 0;
    plans.reserve(lengths.size());
    for (const int64_t length : lengths) {
      const int64_t width = length * inner;
      plans.push_back({type, {{rows, stride, width}, {width, 1, 1}}, offset});
      offset += width;
    }
  }

  // For references: calls visit(position in the whole, part, position in it).
  template <class Visit>
  void ForEachElement(const Shape& whole, const Ints& lengths,
                      Visit visit) const {
    const int along = whole.Axis(Axis());
    for (int64_t i = 0; i < whole.size(); ++i) {
      Ints at = Coordinates(i, whole);
      int part = 0;
      while (at[along] >= lengths[part]) at[along] -= lengths[part++];
      visit(i, part, Position(at, whole.With(along, lengths[part])));
    }
  }
};

struct Concat : Parts {
  void Describe(Schema& s) {
    s.Doc("Joins tensors along an axis, or stacks them along a new one.")
        .Input("X", "Of one type, and alike on the other axes.",
               kVariadic | kImages | kNarrow)
        .Output("Y", "", kImages)
        .Output("split_info", "int32: each part's extent along the axis.",
                kOptional | kShapeOnly);
    DescribeAxis(s);
  }

  void Prepare(Shapes& s) {
    const Shape& first = s.input(0);
    const int along = (add_axis ? first.Append(1) : first).Axis(Axis());
    const auto others = [&](const Shape& x) {
      return add_axis ? x : x.Without(along);
    };
    Ints lengths;
    int64_t total = 0;
    for (int i = 0; i < s.num_inputs(); ++i) {
      const Shape& x = s.input(i);
      DOPPIO_ENFORCE(s.dtype(i) == s.dtype(0), "input {} is {}, and input 0 {}",
                     i, s.dtype(i), s.dtype(0));
      DOPPIO_ENFORCE(x.rank() == first.rank() && others(x) == others(first),
                     "input {} is {} and input 0 is {}, which do not join "
                     "along axis {}",
                     i, x, first, along);
      lengths.push_back(add_axis ? 1 : x[along]);
      total = CheckedAdd(total, lengths.back());
    }
    const Shape rest = others(first);
    const Shape y = rest.First(along).Append(total).Concat(rest.From(along));
    Plan(s.dtype(0), y, lengths);
    for (kernels::CopyPlan& plan : plans) plan = plan.Reversed();
    if (s.num_inputs() == 1) {
      s.SetOutputView(0, 0, y);
    } else {
      s.SetOutput(0, y);
      if (y.First(along).size() == 1) s.AllowAppend(0, 0);
    }
    if (!s.wants_output(1)) return;
    DOPPIO_ENFORCE(total <= INT32_MAX,
                   "an extent of {} is too large for split_info", total);
    s.SetOutputValue(1,
                     Tensor::Of({s.num_inputs()}, lengths).Cast(DType::kInt32));
  }

  void Run(const Context& ctx, Each<AnyIn> x, AnyOut y, AnyOut /*info*/) const {
    const bool appends = x[0].raw() == y.raw();
    for (int i = appends ? 1 : 0; i < x.size(); ++i) {
      kernels::Copy(ctx, plans[i], x[i].raw(), y.raw());
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(g.Op("Split", {g.output_grad(0), g.output(1)},
                         AxisArguments(), g.num_inputs()));
  }

  template <class T>
  void Reference(Each<In<T>> x, Result<T> y, Result<int64_t> info) const {
    Ints dims = Extents(x[0].shape()), lengths;
    const int64_t along =
        Axis() < 0 ? Axis() + std::ssize(dims) + add_axis : Axis();
    if (add_axis) dims.insert(dims.begin() + along, 0);
    dims[along] = 0;
    info.Resize({x.size()});
    for (int i = 0; i < x.size(); ++i) {
      lengths.push_back(add_axis ? 1 : x[i].dim(along));
      dims[along] += info[i] = lengths[i];
    }
    y.Resize(Shape(dims));
    ForEachElement(y.shape(), lengths,
                   [&](int64_t i, int part, int64_t j) { y[i] = x[part][j]; });
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 40), a = s.Size(0, 5), b = s.Size(1, 9);
    s.Add("on paper", {Given({2, 1}, {1, 0}), Given({2, 2}, {0, 0, 1, 1})})
        .Gives({Given({2, 3}, {1, 0, 0, 0, 1, 1}), Given({2}, {1, 2})});
    s.Add("middle", {Normal({m, a, 2}), Normal({m, 1, 2}), Normal({m, b, 2})});
    s.Add("first", {Normal({a, m}), Normal({b, m})}, {{"axis", 0}});
    s.Add("stack", {Normal({a, b}), Normal({a, b})},
          {{"axis", -1}, {"add_axis", 1}});
    s.Add("NHWC", {Normal({1, 2, 2, a}), Normal({1, 2, 2, b})},
          {{"order", "NHWC"}});
    s.Add("alone", {Normal({a, b})});
    s.Add("wrong shape", {Normal({2, 3}), Normal({3, 3})}).Fails("do not join");
    s.Add("mixed", {Booleans({1, 1}), Integers({1, 1}, 0, 2)}).Fails("bool");
  }
};

struct Split : Parts {
  Ints split;

  void Describe(Schema& s) {
    s.Doc("Cuts a tensor along an axis, by default into equal parts.")
        .Input("X", "", kImages | kNarrow)
        .Input("split", "In place of the argument.", kOptional | kValue)
        .Output("Y", "The parts.", kVariadic | kImages)
        .Arg("split", &split, "Each part's extent along the axis.");
    DescribeAxis(s);
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    const int along = x.Axis(Axis()), count = s.num_outputs();
    DOPPIO_ENFORCE(split.empty() || !s.has_input(1),
                   "give split either as an argument or as an input");
    Ints lengths = s.has_input(1) ? s.ints(1) : split;
    if (split.empty() && !s.has_input(1)) {
      DOPPIO_ENFORCE(x[along] % count == 0,
                     "axis {} of {} does not divide into {} equal parts", along,
                     x, count);
      lengths.assign(count, x[along] / count);
    }
    DOPPIO_ENFORCE(std::ssize(lengths) == count,
                   "split has {} extents for {} outputs", lengths.size(),
                   count);
    int64_t total = 0;
    for (const int64_t length : lengths) {
      DOPPIO_ENFORCE(add_axis ? length == 1 : length >= 0,
                     "a part cannot have the extent {}{}", length,
                     add_axis ? " with add_axis" : "");
      total = CheckedAdd(total, length);
    }
    DOPPIO_ENFORCE(total == x[along],
                   "the parts add up to {}, but axis {} of {} has {}", total,
                   along, x, x[along]);
    Plan(s.dtype(0), x, lengths);
    for (int i = 0; i < count; ++i) {
      const Shape y = add_axis ? x.Without(along) : x.With(along, lengths[i]);
      if (count == 1) {
        s.SetOutputView(i, 0, y);
      } else {
        s.SetOutput(i, y);
      }
    }
  }

  void Run(const Context& ctx, AnyIn x, Indices /*split*/,
           Each<AnyOut> y) const {
    for (int i = 0; i < y.size(); ++i) {
      if (y[i].wanted()) kernels::Copy(ctx, plans[i], x.raw(), y[i].raw());
    }
  }

  void Gradient(GradientBuilder& g) const {
    Values parts;
    for (int i = 0; i < g.num_outputs(); ++i) parts.push_back(g.output_grad(i));
    g.SetInputGrad(0, g.Op("Concat", parts, AxisArguments()));
  }

  template <class T>
  void Reference(In<T> x, Indices given, Each<Result<T>> y) const {
    Ints lengths = ValuesOr(given, split);
    lengths.resize(y.size(), x.dim(Axis()) / y.size());
    for (int i = 0; i < y.size(); ++i) {
      y[i].Resize(add_axis ? x.shape().Without(Axis())
                           : x.shape().With(Axis(), lengths[i]));
    }
    ForEachElement(x.shape(), lengths,
                   [&](int64_t i, int part, int64_t j) { y[part][j] = x[i]; });
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 40), a = s.Size(0, 5), b = s.Size(1, 9);
    s.Add("equal", {Normal({m, 3 * a, 2})}).Outputs(3);
    s.Add("argument", {Normal({a + b, m})}, {{"axis", 0}, {"split", {a, b}}})
        .Outputs(2);
    s.Add("input", {Normal({m, a + b}), GivenIntegers({b, a})}).Outputs(2);
    s.Add("unstack", {Normal({a, b, 2})}, {{"axis", -1}, {"add_axis", 1}})
        .Outputs(2);
    s.Add("uneven", {Normal({1, 3})}).Outputs(2).Fails("equal parts");
    s.Add("short", {Normal({1, 3})}, {{"split", {1, 1}}})
        .Outputs(2)
        .Fails("add up to 2");
    s.Add("negative", {Normal({1, 3})}, {{"split", {4, -1}}})
        .Outputs(2)
        .Fails("extent -1");
  }
};

}  // namespace

void RegisterConcat(Registry& r) {
  r.Add<Concat>("Concat");
  r.Add<Split>("Split");
}

}  // namespace doppio::shape
