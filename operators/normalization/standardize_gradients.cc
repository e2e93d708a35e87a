// Each operator is Y = scale (X - mean) r + bias, with r = 1 / sqrt(variance +
// epsilon). So each rule has the same three steps:
//
//   1. Find the mean and r that the forward pass used.
//   2. Add what arrives at the other outputs to dmean and dvariance.
//   3. Take the gradients of X, scale and bias from Backward.

#include "doppio/operators/normalization/standardize_gradients.h"

#include <cstdint>
#include <string>
#include <vector>

namespace doppio::normalization {
namespace {

// The places of the inputs. Only SpatialBN has the last two.
enum NormInput { kX, kScale, kBias, kOldMean, kOldVariance };

Value ResizedLike(Builder& b, Value x, Value like) {
  return b.Op("ResizeLike", {x, like});
}

// The backward pass of Y. With sums over the n elements that share a statistic,
//
//   dmean     = -r sum(scale dY)
//   dvariance = -r^3 / 2 sum(scale dY (X - mean))
//   dX        = scale r dY + 2 (X - mean) dvariance / n + dmean / n
//
// Only two sums and the formula for dX touch all of X. It takes values in the
// operator's shapes, and gives them in those of Grouped.
class Backward {
 public:
  // Without a `mean`, X is not centred.
  Backward(Builder& b, const Settings& settings, const Grouped& in, Value mean,
           Value r, Value dy)
      : b_(b),
        in_(in),
        mean_(mean ? AsStatistic(mean) : b.Op("FillLike", {in.count})),
        r_(AsStatistic(r)),
        dy_(ResizedLike(b, dy, in.x)) {
    const auto sum_over_positions = [&](Value v) {
      if (!settings.has_images()) return v;
      std::vector<int64_t> axes = {settings.order == Order::kNCHW ? 3 : 1};
      if (settings.form == Form::kBatch) axes.push_back(0);
      return b.Op("ReduceSum", {v}, {{"axes", axes}});
    };
    // The scale is the same at every position, so it can wait for those sums.
    const auto scale_and_sum = [&](Value v) {
      if (in.scale) v = b.Formula("v, s -> v * s", {v, in.scale});
      return b.SumLike(v, r_);
    };
    dy_sums_ = sum_over_positions(dy_);
    product_sums_ = sum_over_positions(
        b.Formula("dy, x, m -> dy * (x - m)", {dy_, in.x, mean_}));
    centre_ = mean ? scale_and_sum(dy_sums_) : Filled(0);
    d_variance_ = VarianceGradientFromR(scale_and_sum(product_sums_));
  }

  Value AsStatistic(Value v) const { return ResizedLike(b_, v, in_.count); }

  // For gradients that arrive at the statistics themselves.
  void AddMeanGradient(Value d) {
    d_mean_ = d_mean_ ? Add(d_mean_, AsStatistic(d)) : AsStatistic(d);
  }
  void AddVarianceGradient(Value d) {
    d_variance_ = Add(d_variance_, AsStatistic(d));
  }
  void AddInverseDeviationGradient(Value d) {
    d_variance_ = Add(d_variance_, VarianceGradientFromR(AsStatistic(d)));
  }

  Value MeanGradient() const {
    return b_.Formula("s, r -> -s * r", {centre_, r_});
  }
  Value VarianceGradient() const { return d_variance_; }
  Value ScaleGradient() const {
    return b_.SumLike(b_.Formula("p, r -> p * r", {product_sums_, r_}),
                      in_.scale);
  }
  Value BiasGradient() const { return b_.SumLike(dy_sums_, in_.scale); }

  Value InputGradient() const {
    const Value scale = in_.scale ? in_.scale : Filled(1);
    const Value slope =
        b_.Formula("d, n -> 2 * d / max(n, 1)", {d_variance_, in_.count});
    const auto share = [&](Value sum) {
      return b_.Formula("d, n -> d / max(n, 1)", {sum, in_.count});
    };
    // What cancels does so before r, which may be large, can round it.
    return b_.Formula(
        "dy, r, s, u, x, m, a, c -> (dy * s - u) * r + (x - m) * a + c",
        {dy_, r_, scale, share(centre_), in_.x, mean_, slope,
         d_mean_ ? share(d_mean_) : Filled(0)});
  }
  // For statistics that do not depend on X.
  Value DirectInputGradient() const {
    return b_.Formula("dy, r, s -> dy * r * s", {dy_, r_, in_.scale});
  }

 private:
  Value VarianceGradientFromR(Value d_r) const {
    return b_.Formula("d, r -> -0.5 * d * r * r * r", {d_r, r_});
  }
  Value Add(Value a, Value b) const {
    return b_.Formula("a, b -> a + b", {a, b});
  }
  Value Filled(double value) const {
    return b_.Op("FillLike", {r_}, {{"value", value}});
  }

  Builder& b_;
  Grouped in_;
  Value mean_, r_, dy_;
  Value dy_sums_, product_sums_;  // Of dY and of dY (X - mean), over positions.
  Value centre_;                  // The sum of scale dY, if X is centred.
  Value d_mean_;                  // Only what has been added.
  Value d_variance_;
};

void SetGradient(GradientBuilder& g, NormInput input, Value gradient) {
  g.SetInputGrad(input, ResizedLike(g, gradient, g.input(input)));
}

void SetScaleAndBiasGradients(GradientBuilder& g, const Backward& backward) {
  if (!g.input(kScale)) return;
  SetGradient(g, kScale, backward.ScaleGradient());
  SetGradient(g, kBias, backward.BiasGradient());
}

// With is_test the statistics are inputs.
void DifferentiateBatchNormInference(const Settings& settings,
                                     GradientBuilder& g) {
  const Grouped in = settings.GroupInputs(g);
  const Backward backward(g, settings, in, in.mean,
                          settings.InverseDeviation(g, in.var),
                          g.output_grad(0));
  SetScaleAndBiasGradients(g, backward);
  SetGradient(g, kOldMean, backward.MeanGradient());
  SetGradient(g, kOldVariance, backward.VarianceGradient());
  SetGradient(g, kX, backward.DirectInputGradient());
}

}  // namespace

void DifferentiateBatchNorm(const Settings& settings, GradientBuilder& g) {
  if (settings.is_test) return DifferentiateBatchNormInference(settings, g);
  enum { kY, kRunningMean, kRunningVariance, kMean, kInverseDeviation };
  // Y does not depend on the old running statistics.
  g.SetInputGrad(kOldMean, Value());
  g.SetInputGrad(kOldVariance, Value());

  bool only_through_y = true;
  for (int i = kY + 1; i < g.num_outputs(); ++i)
    only_through_y &= !g.has_output_grad(i);
  if (only_through_y) {
    const Values d = g.Op("SpatialBNGradient",
                          {g.input(kX), g.input(kScale), g.output_grad(kY),
                           g.output(kMean), g.output(kInverseDeviation)},
                          g.args(), 3);
    g.SetInputGrad(kX, d[0]);
    g.SetInputGrad(kScale, d[1]);
    SetGradient(g, kBias, d[2]);
    return;
  }

  const Grouped in = settings.GroupInputs(g);
  Backward backward(g, settings, in, g.output(kMean),
                    g.output(kInverseDeviation), g.output_grad(kY));
  if (g.has_output_grad(kMean)) backward.AddMeanGradient(g.output_grad(kMean));
  if (g.has_output_grad(kInverseDeviation))
    backward.AddInverseDeviationGradient(g.output_grad(kInverseDeviation));
  // A running statistic is a weighted sum of the old one and the batch's.
  const auto weighted = [&](int output, const std::string& weight) {
    return g.Formula("d, n -> d * " + weight,
                     {backward.AsStatistic(g.output_grad(output)), in.count});
  };
  if (g.has_output_grad(kRunningMean)) {
    SetGradient(g, kOldMean, weighted(kRunningMean, settings.OldWeight()));
    backward.AddMeanGradient(weighted(kRunningMean, settings.NewMeanWeight()));
  }
  if (g.has_output_grad(kRunningVariance)) {
    SetGradient(g, kOldVariance,
                weighted(kRunningVariance, settings.OldWeight()));
    backward.AddVarianceGradient(
        weighted(kRunningVariance, settings.NewVarianceWeight()));
  }
  SetScaleAndBiasGradients(g, backward);
  SetGradient(g, kX, backward.InputGradient());
}

void DifferentiateGroupNorm(const Settings& settings, GradientBuilder& g) {
  enum { kY, kMean, kInverseDeviation };
  Backward backward(g, settings, settings.GroupInputs(g), g.output(kMean),
                    g.output(kInverseDeviation), g.output_grad(kY));
  if (g.has_output_grad(kMean)) backward.AddMeanGradient(g.output_grad(kMean));
  if (g.has_output_grad(kInverseDeviation))
    backward.AddInverseDeviationGradient(g.output_grad(kInverseDeviation));
  SetScaleAndBiasGradients(g, backward);
  SetGradient(g, kX, backward.InputGradient());
}

// Its last output is the standard deviation s = 1 / r, and ds / dvariance is r
// / 2.
void DifferentiateLayerNorm(const Settings& settings, GradientBuilder& g) {
  enum { kY, kMean, kDeviation };
  if (!g.has_output_grad(kMean) && !g.has_output_grad(kDeviation)) {
    const Values d = g.Op("LayerNormBackward",
                          {g.input(kX), g.input(kScale), g.output_grad(kY),
                           g.output(kMean), g.output(kDeviation)},
                          g.args(), g.input(kScale) ? 3 : 1);
    g.SetInputGrad(kX, d[0]);
    if (!g.input(kScale)) return;
    g.SetInputGrad(kScale, d[1]);
    return SetGradient(g, kBias, d[2]);
  }
  const Grouped in = settings.GroupInputs(g);
  const Value r = g.Formula("s -> 1 / s", {g.output(kDeviation)});
  Backward backward(g, settings, in, g.output(kMean), r, g.output_grad(kY));
  if (g.has_output_grad(kMean)) backward.AddMeanGradient(g.output_grad(kMean));
  if (g.has_output_grad(kDeviation)) {
    backward.AddVarianceGradient(
        g.Formula("d, r -> 0.5 * d * r", {g.output_grad(kDeviation), r}));
  }
  SetScaleAndBiasGradients(g, backward);
  SetGradient(g, kX, backward.InputGradient());
}

// It has no mean, so its variance is the mean square of X.
void DifferentiateRmsNorm(const Settings& settings, GradientBuilder& g) {
  enum { kY, kInverseDeviation };
  Backward backward(g, settings, settings.GroupInputs(g), /*mean=*/Value(),
                    g.output(kInverseDeviation), g.output_grad(kY));
  if (g.has_output_grad(kInverseDeviation))
    backward.AddInverseDeviationGradient(g.output_grad(kInverseDeviation));
  SetScaleAndBiasGradients(g, backward);
  SetGradient(g, kX, backward.InputGradient());
}

void ExpandBatchNormGradient(const Settings& settings, Builder& b) {
  DOPPIO_ENFORCE(!settings.is_test, "is_test must be 0");
  const Value x = b.input(0), scale = b.input(1), dy = b.input(2),
              mean = b.input(3), r = b.input(4);
  // Grouping checks the sizes. The scale stands in for the bias, and r for the
  // variance.
  const Grouped in = settings.Group(b, {x, scale, scale, mean, r});
  const Backward backward(b, settings, in, in.mean, in.var,
                          b.Op("EnsureLike", {dy, x}));
  b.SetOutputs({ResizedLike(b, backward.InputGradient(), x),
                ResizedLike(b, backward.ScaleGradient(), scale),
                ResizedLike(b, backward.BiasGradient(), scale)});
}

void ExpandLayerNormGradient(const Settings& settings, Builder& b) {
  const Value x = b.input(0), scale = b.input(1);
  const Grouped in =
      settings.Group(b, scale ? Values{x, scale, scale} : Values{x});
  const Backward backward(b, settings, in, b.input(3),
                          b.Formula("s -> 1 / s", {b.input(4)}),
                          b.Op("EnsureLike", {b.input(2), x}));
  b.SetOutput(0, ResizedLike(b, backward.InputGradient(), x));
  if (!scale) return;
  b.SetOutput(1, ResizedLike(b, backward.ScaleGradient(), scale));
  b.SetOutput(2, ResizedLike(b, backward.BiasGradient(), scale));
}

}  // namespace doppio::normalization
