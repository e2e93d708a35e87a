// What passes turn a spelled-out LayerNorm or RMSNorm into.

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/normalization.h"

namespace doppio::normalization {
namespace {

struct FusedNorm {
  int64_t axis = 0, end = 0;
  kernels::Normalization plan = {kernels::Normalization::Layout::kEachPosition};

  void Describe(Schema& s) {
    s.Doc("Y = (X - mean) / sqrt(variance + epsilon) scale + bias")
        .Input("X", "", kImages)
        .Input("scale", "One for each term of a statistic.", kOptional)
        .Input("bias", "Likewise.", kOptional)
        .Output("Y", "", kImages)
        .Arg("axis", &axis, "The first axis that a statistic covers.")
        .Arg("end", &end, "The one after the last.")
        .Arg("epsilon", &plan.epsilon, "Added under the root.")
        .Arg("centers", &plan.centers, "Otherwise the mean counts as 0.")
        .NoGradient("it arises after differentiation")
        .Internal()
        .ChannelsLast(LayoutRule::kSameSpeed, &FusedNorm::WithChannelsLast);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    if (end != axis + 1 && axis < 2) return std::nullopt;
    const int64_t moved = LayoutRule::MovedAxis(axis, ranks[0]);
    return Equivalent{
        "", args.With({"axis", moved}).With({"end", moved + end - axis})};
  }

  void Prepare(Shapes& s) {
    const Shape& x = s.input(0);
    plan.batch = x.First(axis).size();
    plan.channels = x.First(end).From(axis).size();
    plan.positions = x.From(end).size();
    s.SetOutput(0, x);
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> scale, In<T> bias,
           Out<T> y) const {
    kernels::Normalize<T>(ctx, plan,
                          {x.data(), scale.data(), bias.data(), y.data()});
  }
};

}  // namespace

void RegisterFusedNorm(Registry& r) { r.AddReal<FusedNorm>("FusedNorm"); }

}  // namespace doppio::normalization
