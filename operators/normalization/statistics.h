// What the operators that standardise share with their gradients.

#ifndef DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_
#define DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/layout.h"

namespace doppio::normalization {

using conv::Order;

enum class Form { kBatch, kInstance, kGroup, kLayer, kRootMeanSquare };

inline void EnforceEqualGroups(int64_t channels, const Shape& x,
                               int64_t groups) {
  DOPPIO_ENFORCE(groups > 0 && channels % groups == 0,
                 "the {} channels of {} do not make {} equal groups", channels,
                 x, groups);
}

// The operator's inputs in the shapes of ChannelGroups, in which they broadcast
// against each other. `count` has the shape of a statistic, and holds the
// number of elements that each covers.
struct Grouped {
  Value count, x, scale, bias, mean, var;
};

struct Settings {
  Form form;
  Order order = Order::kNCHW;
  double epsilon = form == Form::kRootMeanSquare ? 0 : 1e-5, momentum = 0.9;
  int64_t group = 32, axis = 1, num_batches = 1;
  bool is_test = false, elementwise_affine = false;

  bool has_images() const { return form < Form::kLayer; }

  void Describe(Schema& s) {
    s.Arg(form == Form::kRootMeanSquare ? "eps" : "epsilon", &epsilon,
          "Added under the root.");
    if (has_images()) {
      conv::DescribeOrder(s, &order);
    } else {
      s.Arg("axis", &axis, "Each statistic covers the axes from this one on.");
    }
    if (form == Form::kGroup) s.Arg("group", &group, "It must divide C.");
    if (form == Form::kLayer) {
      s.Arg("elementwise_affine", &elementwise_affine,
            "Whether scale and bias are given.");
    }
    if (form != Form::kBatch) return;
    s.Arg("is_test", &is_test, "Uses `mean` and `var`, and gives only Y.")
        .Arg("momentum", &momentum, "The old running statistics' share.")
        .Arg("num_batches", &num_batches, "Must be 1.");
  }

  void Check() const {
    DOPPIO_ENFORCE(
        epsilon >= 0 && std::isfinite(epsilon) && std::isfinite(momentum),
        "epsilon is {} and momentum {}, but both must be finite and "
        "epsilon at least 0",
        epsilon, momentum);
    DOPPIO_ENFORCE(num_batches == 1, "num_batches is {}, but must be 1",
                   num_batches);
  }

  void CheckAffine(bool has_scale, bool has_bias) const {
    const bool affine = form != Form::kLayer || elementwise_affine;
    DOPPIO_ENFORCE(has_scale == affine && has_bias == affine,
                   "scale and bias must both be given if elementwise_affine is "
                   "1, and otherwise neither");
  }

  Grouped Group(Builder& b, const Values& inputs) const {
    Check();
    Arguments args = {{"order", conv::NameOf(order)},
                      {"across_batch", form == Form::kBatch}};
    if (form == Form::kGroup) args.Set({"group", group});
    if (!has_images()) args.Set({"axis", axis});
    Values v = b.Op("ChannelGroups", inputs, args,
                    1 + static_cast<int>(inputs.size()));
    v.resize(6);
    return {v[0], v[1], v[2], v[3], v[4], v[5]};
  }

  // The same for the inputs of a forward operator, which it checks.
  Grouped GroupInputs(Builder& b) const {
    CheckAffine(b.input(1).id >= 0, b.input(2).id >= 0);
    for (int i = 1; is_test && i < b.num_outputs(); ++i) {
      DOPPIO_ENFORCE(!b.has_output(i), "with is_test it has only the output Y");
    }
    return Group(b, b.inputs());
  }

  // The axes of a grouped X that one statistic covers.
  std::vector<int64_t> StatisticAxes() const {
    std::vector<int64_t> axes = {-1};
    if (has_images()) axes.push_back(order == Order::kNCHW ? 2 : 1);
    if (form == Form::kBatch) axes.push_back(0);
    return axes;
  }

  // The mean and the variance of a grouped X. As in Caffe2, those of nothing
  // are 0.
  Values Moments(Builder& b, const Grouped& in) const {
    const std::vector<int64_t> axes = StatisticAxes();
    if (form != Form::kRootMeanSquare)
      return b.Op("Moments", {in.x}, {{"axes", axes}}, 2);
    const Value zero = b.Op("FillLike", {in.count});
    return {zero, b.Op("MomentsAbout", {in.x, zero}, {{"axes", axes}}, 2)[1]};
  }

  Value InverseDeviation(Builder& b, Value variance) const {
    return b.Formula(fmt::format("v -> 1 / sqrt(v + {})", epsilon), {variance});
  }

  // A running statistic becomes a weighted sum of the old one and the batch's.
  // The weights are
  // formulas in the count n, and the variance's makes it unbiased.
  std::string OldWeight() const {
    return fmt::format("(n > 0 ? {} : 1)", momentum);
  }
  std::string NewMeanWeight() const {
    return fmt::format("({})", 1 - momentum);
  }
  std::string NewVarianceWeight() const {
    return NewMeanWeight() + " * n / max(n - 1, 1)";
  }

  // A statistic in the shape in which the operator gives it.
  Value Publish(Builder& b, Value statistic) const {
    if (form == Form::kLayer) return statistic;
    const std::vector<int64_t> axes = StatisticAxes();
    return b.Op("ReduceSum", {statistic}, {{"axes", axes}, {"keepdims", 0}});
  }
};

}  // namespace doppio::normalization

#endif  // DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_
