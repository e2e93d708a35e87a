// Operators that permute axes.

#include <algorithm>
#include <numeric>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

struct Permutation {
  kernels::CopyPlan plan;

  // Reads X as `x`, and puts axis axes[i] in place i. Returns the new shape.
  Shape Plan(const Shapes& s, const Shape& x, const Ints& axes) {
    Shape y;
    for (const int64_t axis : axes) y = y.Append(x[axis]);
    const Ints from = kernels::StridesOf(x), to = kernels::StridesOf(y);
    std::vector<kernels::CopyAxis> loops;
    loops.reserve(axes.size());
    for (int i = 0; i < y.rank(); ++i) {
      loops.push_back({y[i], from[x.Axis(axes[i])], to[i]});
    }
    plan = {s.dtype(0), loops};
    return y;
  }

  void SetOutput(Shapes& s, const Shape& y) const {
    const bool moves = plan.column.extent < plan.size;
    if (moves) {
      s.SetOutput(0, y);
    } else {
      s.SetOutputView(0, 0, y);
    }
  }

  void Run(const Context& ctx, AnyIn x, AnyOut y) const {
    kernels::Copy(ctx, plan, x.raw(), y.raw());
  }
};

struct Transpose : Permutation {
  Ints axes;

  void Describe(Schema& s) {
    s.Doc("Permutes the axes of X. It does not conjugate.")
        .Input("X", "", kNarrow)
        .Output("Y")
        .Arg("axes", &axes,
             "Axis i of Y is axes[i] of X. By default they are reversed.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    Ints reversed(x.rank());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    Ints order = axes.empty() ? reversed : axes;
    for (int64_t& axis : order) axis += axis < 0 ? x.rank() : 0;
    DOPPIO_ENFORCE(std::ranges::is_permutation(order, reversed),
                   "axes {} are not a permutation of the axes of {}",
                   Argument("", axes).ToString(), x);
    SetOutput(s, Plan(s, x, order));
  }

  void Gradient(GradientBuilder& g) const {
    const int64_t rank = std::ssize(axes);
    Ints inverse(rank, rank);
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t axis = axes[i] < 0 ? axes[i] + rank : axes[i];
      DOPPIO_ENFORCE(axis >= 0 && axis < rank, "axes {} are not a permutation",
                     Argument("", axes).ToString());
      inverse[axis] = i;
    }
    g.SetInputGrad(0,
                   g.Op("Transpose", {g.output_grad(0)}, {{"axes", inverse}}));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    const auto permuted = [&](const Ints& list) {
      Ints result(list.rbegin(), list.rend());
      for (size_t i = 0; i < axes.size(); ++i) {
        result[i] = list[x.shape().Axis(axes[i])];
      }
      return result;
    };
    y.Resize(Shape(permuted(Extents(x.shape()))));
    for (int64_t i = 0; i < x.size(); ++i) {
      y[Position(permuted(Coordinates(i, x.shape())), y.shape())] = x[i];
    }
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 4), m = s.Size(1, 40), n = s.Size(1, 40);
    s.Add("on paper", {Given({2, 3}, {1, 1, 0, 0, 1, 0})})
        .Gives({Given({3, 2}, {1, 0, 1, 1, 0, 0})});
    s.Add("matrix", {Normal({m, n})});
    s.Add("rows stay", {Normal({a, m, 3})}, {{"axes", {1, 0, 2}}});
    s.Add("four axes", {Normal({2, a, 5, n})}, {{"axes", {-1, 0, 2, 1}}});
    s.Add("scalar", {Normal({})});
    s.Add("repeat", {Normal({2, 3})}, {{"axes", {1, 1}}}).Fails("permutation");
  }
};

struct MoveChannels : Permutation {
  bool to_last = false;

  void Describe(Schema& s) {
    s.Doc(to_last ? "Moves the channels from axis 1 to the last axis."
                  : "Moves the channels from the last axis to axis 1.")
        .Input("X", "Of rank 3 or more.")
        .Output("Y")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    DOPPIO_ENFORCE(x.rank() >= 3, "X must have rank 3 or more, got {}", x);
    Ints axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::rotate(axes.begin() + 1, to_last ? axes.begin() + 2 : axes.end() - 1,
                axes.end());
    SetOutput(s, Plan(s, x, axes));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op(to_last ? "NHWC2NCHW" : "NCHW2NHWC", {g.output_grad(0)}));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    const auto moved = [&](Ints list) {
      const auto old = to_last ? list.begin() + 1 : list.end() - 1;
      const int64_t channel = *old;
      list.erase(old);
      list.insert(to_last ? list.end() : list.begin() + 1, channel);
      return list;
    };
    y.Resize(Shape(moved(Extents(x.shape()))));
    for (int64_t i = 0; i < x.size(); ++i) {
      y[Position(moved(Coordinates(i, x.shape())), y.shape())] = x[i];
    }
  }

  void Examples(Samples& s) const {
    s.Add("images", {Normal({s.Size(0, 2), s.Size(1, 9), 3, s.Size(1, 9)})});
    s.Add("matrix", {Normal({2, 3})}).Fails("rank 3 or more");
  }
};

struct ChannelShuffle : Permutation {
  enum class Order { kNchw, kNhwc };

  bool inverse = false;
  int64_t group = 1, kernel = 1;
  Order order = Order::kNchw;

  void Describe(Schema& s) {
    s.Doc(inverse ? "Undoes ChannelShuffle."
                  : "Interleaves groups of channels: channel k of group g "
                    "becomes channel k * group + g.")
        .Input("X", "Of rank 2 or more.")
        .Output("Y")
        .Arg("group", &group, "The number of groups.")
        .Arg("order", &order, {"NCHW", "NHWC"}, "Where the channels are.")
        .Arg("kernel", &kernel, "Ignored; Caffe2's nets carry it.")
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    DOPPIO_ENFORCE(x.rank() >= 2, "X must have rank 2 or more, got {}", x);
    const int axis = order == Order::kNchw ? 1 : x.rank() - 1;
    DOPPIO_ENFORCE(group > 0 && x[axis] % group == 0,
                   "{} channels do not divide into {} groups", x[axis], group);
    const int64_t each = x[axis] / group;
    Plan(s,
         {x.First(axis).size(), inverse ? each : group, inverse ? group : each,
          x.From(axis + 1).size()},
         {0, 2, 1, 3});
    SetOutput(s, x);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0,
                   g.Op(inverse ? "ChannelShuffle" : "ChannelShuffleGradient",
                        {g.output_grad(0)}, g.args()));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      Ints at = Coordinates(i, x.shape());
      int64_t& channel = order == Order::kNchw ? at[1] : at.back();
      const int64_t each = x.dim(order == Order::kNchw ? 1 : -1) / group;
      channel = channel % each * group + channel / each;
      const int64_t j = Position(at, x.shape());
      y[inverse ? i : j] = x[inverse ? j : i];
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 2), groups = s.Size(1, 5);
    const int64_t c = groups * s.Size(1, 6), w = s.Size(1, 5);
    s.Add("NCHW", {Normal({n, c, 2, w})}, {{"group", groups}});
    s.Add("NHWC", {Normal({n, w, c})}, {{"group", groups}, {"order", "NHWC"}});
    s.Add("uneven", {Normal({1, 5, 2})}, {{"group", 2}}).Fails("do not divide");
  }
};

}  // namespace

void RegisterTransposes(Registry& r) {
  r.Add<Transpose>("Transpose");
  r.Add<MoveChannels>("NCHW2NHWC", {{}, true});
  r.Add<MoveChannels>("NHWC2NCHW");
  r.Add<ChannelShuffle>("ChannelShuffle");
  r.Add<ChannelShuffle>("ChannelShuffleGradient", {{}, true});
}

}  // namespace doppio::shape
