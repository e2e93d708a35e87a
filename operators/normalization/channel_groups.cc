// The shapes in which the normalisations see their inputs.

#include <algorithm>
#include <optional>

#include "doppio/core/operator.h"
#include "doppio/operators/normalization/statistics.h"

namespace doppio::normalization {
namespace {

using conv::Order;

struct ChannelGroups {
  static constexpr const char* kNames[] = {"X", "scale", "bias", "mean", "var"};
  static constexpr int kCount = std::size(kNames);

  Order order = Order::kNCHW;
  std::optional<int64_t> group, axis;
  bool across_batch = false;

  void Describe(Schema& s) {
    s.GradientOf("GroupNorm")
        .Doc(
            "X as [N, group, C / group, positions], or in NHWC as [N, "
            "positions, group, C / group], and vectors over its channels in "
            "shapes that broadcast to that. It costs nothing.")
        .Output("count",
                "The terms in each statistic, in the statistics' shape.",
                kOptional | kShapeOnly)
        .Arg("group", &group, "By default each channel is a group.")
        .Arg("across_batch", &across_batch,
             "All images share their statistics.")
        .Arg("axis", &axis,
             "Instead, merges X's axes from this one on, as its channels.");
    conv::DescribeOrder(s, &order);
    for (int i = 0; i < kCount; ++i) {
      s.Input(kNames[i], "", i > 0 ? unsigned{kOptional} : 0)
          .Output(fmt::format("grouped_{}", kNames[i]), "", kOptional);
    }
  }

  void Prepare(Shapes& s) {
    const Shape& shape = s.input(0);
    Shape x, vector, statistics;
    int64_t terms = 0;
    if (axis) {
      terms = shape.From(shape.Axis(*axis)).size();
      vector = {terms};
      x = shape.First(*axis).Append(terms);
      statistics = x.With(-1, 1);
    } else {
      const conv::Images images(shape, order);
      const int64_t groups = group.value_or(images.channels);
      if (group) EnforceEqualGroups(images.channels, shape, groups);
      const int64_t n = images.batch, p = images.positions(),
                    d = group ? images.channels / groups : 1;
      const bool first = order == Order::kNCHW;
      vector = first ? Shape{groups, d, 1} : Shape{groups, d};
      x = first ? Shape{n, groups, d, p} : Shape{n, p, groups, d};
      statistics =
          Shape{across_batch ? 1 : n, 1, 1, 1}.With(first ? 1 : 2, groups);
      terms = Shape{across_batch ? n : 1, d, p}.size();
    }
    s.SetOutputView(1, 0, x);
    for (int i = 1; i < kCount; ++i) {
      if (!s.has_input(i)) continue;
      s.ExpectDType(i, s.type());
      s.ExpectSize(i, vector.size());
      s.SetOutputView(1 + i, i, vector);
    }
    if (!s.wants_output(0)) return;
    Tensor count = Tensor::Zeros(DType::kInt64, statistics);
    std::fill_n(count.data<int64_t>(), count.size(), terms);
    s.SetOutputValue(0, count.Cast(s.type()));
  }

  void Gradient(GradientBuilder& g) const {
    for (int i = 0; i < g.num_inputs(); ++i) {
      g.SetInputGrad(
          i, g.has_output_grad(1 + i)
                 ? g.Op("ResizeLike", {g.output_grad(1 + i), g.input(i)})
                 : Value());
    }
  }
};

}  // namespace

void RegisterChannelGroups(Registry& r) {
  r.AddReal<ChannelGroups>("ChannelGroups");
}

}  // namespace doppio::normalization
