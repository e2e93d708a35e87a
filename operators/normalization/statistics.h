// What the operators that standardise share with SpatialBNGradient.

#ifndef DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_
#define DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_

#include <cmath>
#include <cstdint>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/layout.h"

namespace doppio::normalization {

using conv::Order;

enum class Form { kBatch, kInstance, kGroup, kLayer, kRootMeanSquare };

// The operator's inputs in the shapes of ChannelGroups.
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

  Grouped Group(Builder& b, const Values& inputs) const {
    DOPPIO_ENFORCE(
        epsilon >= 0 && std::isfinite(epsilon) && std::isfinite(momentum),
        "epsilon is {} and momentum {}, but both must be finite and "
        "epsilon at least 0",
        epsilon, momentum);
    DOPPIO_ENFORCE(num_batches == 1, "num_batches is {}, but must be 1",
                   num_batches);
    Arguments args = {{"order", conv::NameOf(order)},
                      {"across_batch", form == Form::kBatch}};
    if (form == Form::kGroup) args.Set({"group", group});
    if (!has_images()) args.Set({"axis", axis});
    Values v = b.Op("ChannelGroups", inputs, args,
                    1 + static_cast<int>(inputs.size()));
    v.resize(6);
    return {v[0], v[1], v[2], v[3], v[4], v[5]};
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

  // A statistic in the shape in which the operator gives it.
  Value Publish(Builder& b, Value statistic) const {
    if (form == Form::kLayer) return statistic;
    const std::vector<int64_t> axes = StatisticAxes();
    return b.Op("ReduceSum", {statistic}, {{"axes", axes}, {"keepdims", 0}});
  }
};

// The backward pass of Y for a fixed mean and r, and then through them. Only
// two sums and one last formula touch all of X.
class Backward {
 public:
  Backward(Builder& b, const Settings& settings, const Grouped& in, Value mean,
           Value r, Value dy)
      : b_(b), in_(in), mean_(mean), r_(r) {
    const auto over_positions = [&](Value v) {
      if (!settings.has_images()) return v;
      std::vector<int64_t> axes = {settings.order == Order::kNCHW ? 3 : 1};
      if (settings.form == Form::kBatch) axes.push_back(0);
      return b.Op("ReduceSum", {v}, {{"axes", axes}});
    };
    const auto scaled = [&](Value v) {
      return in.scale ? b.Formula("v, s -> v * s", {v, in.scale}) : v;
    };
    dy_ = b.Op("ResizeLike", {dy, in.x});
    sums_ = over_positions(dy_);
    products_ = over_positions(
        b.Formula("dy, x, m -> dy * (x - m)", {dy_, in.x, mean}));
    if (settings.form != Form::kRootMeanSquare) {
      d_mean = b.Formula("s, r -> -s * r", {b.SumLike(scaled(sums_), r), r});
    }
    d_variance = VarianceGradient(b.SumLike(scaled(products_), r));
  }

  // From that of r.
  Value VarianceGradient(Value d_r) const {
    return b_.Formula("d, r -> -0.5 * d * r * r * r", {d_r, r_});
  }

  Value ScaleGradient() const {
    return b_.SumLike(b_.Formula("p, r -> p * r", {products_, r_}), in_.scale);
  }
  Value BiasGradient() const { return b_.SumLike(sums_, in_.scale); }

  Value InputGradient(bool through_statistics) const {
    const Value scale = in_.scale ? in_.scale : Filled(1);
    if (!through_statistics) {
      return b_.Formula("dy, r, s -> dy * r * s", {dy_, r_, scale});
    }
    const Value slope =
        b_.Formula("d, n -> 2 * d / max(n, 1)", {d_variance, in_.count});
    const Value shift =
        d_mean ? b_.Formula("d, n -> d / max(n, 1)", {d_mean, in_.count})
               : Filled(0);
    return b_.Formula("dy, r, s, x, m, a, c -> dy * r * s + (x - m) * a + c",
                      {dy_, r_, scale, in_.x, mean_, slope, shift});
  }

  Value d_mean, d_variance;

 private:
  Value Filled(double value) const {
    return b_.Op("FillLike", {r_}, {{"value", value}});
  }

  Builder& b_;
  Grouped in_;
  Value mean_, r_, dy_, sums_, products_;
};

}  // namespace doppio::normalization

#endif  // DOPPIO_OPERATORS_NORMALIZATION_STATISTICS_H_
