#include "doppio/core/operator.h"
#include "doppio/operators/reduce/axes.h"

namespace doppio::reduce {
namespace {

struct SumLike {
  kernels::ReductionPlan plan;

  void Describe(Schema& s) {
    s.Doc(
         "Undoes a broadcast: sums X over the axes along which `like` would "
         "broadcast to it. It costs nothing if there are none.")
        .Input("X", "", kImages)
        .Input("like", "Only its shape matters.", kShapeOnly | kImages)
        .Output("Y", "Of the shape of `like` and the type of X.", kImages)
        .Aggregates(Aggregation::kSum)
        .OnDevice()
        .ChannelsLast(LayoutRule::kSameSpeed, &SumLike::WithChannelsLast);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    if (ranks[0] != ranks[1]) return std::nullopt;
    return Equivalent{"", args};
  }

  void Prepare(Shapes& s) {
    const Shape &x = s.input(0), &like = s.input(1);
    const int extra = x.rank() - like.rank();
    bool fits = extra >= 0;
    kernels::AxisSet axes = 0;
    for (int i = 0; fits && i < x.rank(); ++i) {
      const int64_t extent = i < extra ? 1 : like[i - extra];
      if (extent == x[i]) continue;
      axes |= 1U << i;
      fits = extent == 1;
    }
    DOPPIO_ENFORCE(fits, "{} does not broadcast to {}", like, x);
    plan = {x, axes};
    if (axes == 0) {
      s.SetOutputView(0, 0, like);
    } else {
      s.SetOutput(0, like);
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*like*/, Out<T> y) const {
    kernels::Reduce(ctx, plan, kernels::Reducer::kSum, x.dtype(), x.raw(),
                    y.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ExpandLike", {g.output_grad(0), g.input(0)}));
  }

  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> y) const {
    y.Resize(like.shape());
    for (int64_t i = 0; i < x.size(); ++i)
      y[SourceOf(i, x.shape(), like.shape())] += x[i];
  }

  void Examples(Samples& s) const {
    const int64_t a = s.Size(0, 5), b = s.Size(1, 6), c = s.Size(0, 40);
    s.Add("on paper", {Given({2, 2}, {1, 2, 3, 4}), Normal({2})})
        .Gives({Given({2}, {4, 6})});
    s.Add("equal", {Normal({a, c}), Normal({a, c})});
    s.Add("both ends", {Normal({a, b, c}), Normal({b, 1})});
    s.Add("middle", {Normal({b, a, c}), Normal({b, 1, c})});
    s.Add("scalar", {Normal({b, c}), Normal({})});
    s.Add("wrong shape", {Normal({2, 3}), Normal({2})})
        .Fails("does not broadcast");
  }
};

}  // namespace

void RegisterSumLike(Registry& r) {
  r.Add<SumLike, float, double, Complex64, Complex128, int32_t, int64_t>(
      "SumLike");
}

}  // namespace doppio::reduce
