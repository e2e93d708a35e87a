// SpatialBN, InstanceNorm, GroupNorm, LayerNorm and RMSNorm. Each is
// Y = scale (X - mean) r + bias with r = 1 / sqrt(variance + epsilon), and they
// differ in which elements share a mean and a variance.

#include <cmath>
#include <string>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/kernels/normalization.h"
#include "doppio/operators/normalization/standardize_gradients.h"
#include "doppio/operators/normalization/statistics.h"

namespace doppio::normalization {
namespace {

struct Standardize {
  Settings settings;

  // Where the outputs after Y are. RMSNorm has no mean.
  int mean_output() const { return settings.form == Form::kBatch ? 3 : 1; }
  int spread_output() const {
    return mean_output() + (settings.form != Form::kRootMeanSquare);
  }

  void Describe(Schema& s) {
    constexpr const char* kDocs[] = {
        "Batch normalisation: Y = scale (X - mean) / sqrt(variance + epsilon) "
        "+ "
        "bias, with statistics for each channel over the whole batch.",
        "Like SpatialBN, with statistics for each channel of each image.",
        "Like SpatialBN, with statistics for each group of channels of each "
        "image.",
        "Y = scale (X - mean) / sqrt(variance + epsilon) + bias, with "
        "statistics over the axes from `axis` on.",
        "Y = scale X / sqrt(mean(X^2) + eps) + bias, with the mean over the "
        "axes from `axis` on."};
    constexpr const char* kShapes[] = {
        "[C]", "[N, C]", "[N, group]",
        "X's axes before `axis`, then one of length 1",
        "X's axes before `axis`"};
    const Form form = settings.form;
    const char* statistic = kShapes[static_cast<int>(form)];
    const char* vector =
        settings.has_images() ? "[C]" : "One for each element from `axis` on.";
    const unsigned affine = form == Form::kLayer ? unsigned{kOptional} : 0;
    s.Doc(kDocs[static_cast<int>(form)])
        .Input(
            "X",
            settings.has_images() ? "[N, C, ...], or [N, ..., C] in NHWC" : "",
            kImages)
        .Input("scale", vector, affine)
        .Input("bias", vector, affine)
        .Output("Y", "Like X.", kImages);
    if (form == Form::kBatch) {
      s.Input("mean", "[C]: the running mean.", kRunningStatistic)
          .Input("var", "[C]: the running variance.", kRunningStatistic)
          .Output("running_mean", "`mean`, moved towards the batch's.",
                  kOptional)
          .Output("running_var",
                  "`var`, moved towards the batch's unbiased variance.",
                  kOptional);
    }
    if (form != Form::kRootMeanSquare) {
      s.Output(form == Form::kBatch ? "saved_mean" : "mean", statistic,
               kOptional);
    }
    s.Output(form == Form::kLayer ? "std" : "inv_std",
             fmt::format("{}: the root{}.", statistic,
                         form == Form::kLayer ? "" : "'s reciprocal"),
             kOptional);
    settings.Describe(s);
    if (form == Form::kBatch) return;
    s.ExpandsOnDevice();
    if (settings.has_images()) s.ChannelsLast(LayoutRule::kSameSpeed);
  }

  void Expand(Builder& b) const {
    const Grouped in = settings.GroupInputs(b);
    if (settings.is_test) {
      const Value factor = b.Formula(
          "s, r -> s * r", {in.scale, settings.InverseDeviation(b, in.var)});
      const Value shift =
          b.Formula("b, m, f -> b - m * f", {in.bias, in.mean, factor});
      return b.SetOutput(0, b.Op("AffineChannel", {b.input(0), factor, shift},
                                 {{"order", conv::NameOf(settings.order)}}));
    }
    const Values moments = settings.Moments(b, in);
    const Value mean = moments[0], variance = moments[1];
    const Value r =
        b.Formula("r, n -> n > 0 ? r : 0",
                  {settings.InverseDeviation(b, variance), in.count});
    const Value y = in.scale
                        ? b.Formula("x, m, r, s, b -> (x - m) * r * s + b",
                                    {in.x, mean, r, in.scale, in.bias})
                        : b.Formula("x, m, r -> (x - m) * r", {in.x, mean, r});
    b.SetOutput(0, b.Op("ResizeLike", {y, b.input(0)}));
    if (settings.form != Form::kRootMeanSquare) {
      b.SetOutput(mean_output(), settings.Publish(b, mean));
    }
    b.SetOutput(
        spread_output(),
        settings.form == Form::kLayer
            ? b.Formula(fmt::format("v -> sqrt(v + {})", settings.epsilon),
                        {variance})
            : settings.Publish(b, r));
    if (settings.form != Form::kBatch) return;
    const auto running = [&](Value old, Value now, const std::string& weight) {
      return b.Formula(fmt::format("old, new, n -> {} * old + {} * new",
                                   settings.OldWeight(), weight),
                       {old, now, in.count});
    };
    b.SetOutput(
        1, b.Op("ResizeLike", {running(in.mean, mean, settings.NewMeanWeight()),
                               b.input(3)}));
    b.SetOutput(2, b.Op("ResizeLike", {running(in.var, variance,
                                               settings.NewVarianceWeight()),
                                       b.input(4)}));
  }

  void Gradient(GradientBuilder& g) const {
    switch (settings.form) {
      case Form::kBatch:
        return DifferentiateBatchNorm(settings, g);
      case Form::kInstance:
      case Form::kGroup:
        return DifferentiateGroupNorm(settings, g);
      case Form::kLayer:
        return DifferentiateLayerNorm(settings, g);
      case Form::kRootMeanSquare:
        return DifferentiateRmsNorm(settings, g);
    }
  }

  // The reference, for any number of ports.
  void Define(const std::vector<In<double>>& in,
              const std::vector<Result<double>>& out) const {
    const In<double> x = in[0];
    const Form form = settings.form;
    // The layer forms are one group of channels in images of one pixel.
    const conv::Images images =
        settings.has_images()
            ? conv::Images(x.shape(), settings.order)
            : conv::Images(x.shape().First(settings.axis).size(),
                           x.shape().From(settings.axis).size(), {},
                           Order::kNHWC);
    const int64_t groups = form == Form::kGroup    ? settings.group
                           : settings.has_images() ? images.channels
                                                   : 1;
    const Shape shape = form == Form::kBatch    ? Shape{groups}
                        : settings.has_images() ? Shape{images.batch, groups}
                        : form == Form::kLayer
                            ? x.shape().First(settings.axis).Append(1)
                            : x.shape().First(settings.axis);
    const auto for_elements = [&](const auto& visit) {
      for (int64_t e = 0; e < x.size(); ++e) {
        const int64_t plane = e / images.positions();
        const int64_t n = plane / images.channels, c = plane % images.channels;
        visit(images.Index(n, c, e % images.positions()), c,
              (form == Form::kBatch ? 0 : n * groups) +
                  c * groups / images.channels);
      }
    };
    const double count =
        x.size() ? static_cast<double>(x.size()) / shape.size() : 0;
    std::vector<double> mean(shape.size()), variance(shape.size());
    for_elements([&](int64_t i, int64_t, int64_t k) {
      if (form != Form::kRootMeanSquare) mean[k] += x[i] / count;
    });
    for_elements([&](int64_t i, int64_t, int64_t k) {
      variance[k] += (x[i] - mean[k]) * (x[i] - mean[k]) / count;
    });
    const bool test = settings.is_test, affine = in[1].present();
    out[0].Resize(x.shape());
    for_elements([&](int64_t i, int64_t c, int64_t k) {
      const double z =
          (x[i] - (test ? in[3][k] : mean[k])) /
          std::sqrt((test ? in[4][k] : variance[k]) + settings.epsilon);
      out[0][i] = affine ? z * in[1][c] + in[2][c] : z;
    });
    for (int o = 1; o < std::ssize(out); ++o) {
      out[o].Resize(shape);
      for (int64_t k = 0; k < shape.size(); ++k) {
        const double root = std::sqrt(variance[k] + settings.epsilon);
        if (o == spread_output()) {
          out[o][k] = form == Form::kLayer ? root : count > 0 ? 1 / root : 0;
        } else if (o == mean_output()) {
          out[o][k] = mean[k];
        } else {
          const double old = in[2 + o][k];
          const double now =
              o == 1 ? mean[k] : variance[k] * count / std::max(count - 1, 1.0);
          out[o][k] =
              count == 0 ? old : old + (1 - settings.momentum) * (now - old);
        }
      }
    }
  }

  void Examples(Samples& s) const {
    const Form form = settings.form;
    const auto add = [&](const char* name, const Sample& x, int64_t channels,
                         Arguments args) -> Example& {
      if (form == Form::kLayer) args.Set({"elementwise_affine", 1});
      Example& example =
          s.Add(name, {x, Normal({channels}), Normal({channels})}, args);
      if (form == Form::kBatch) {
        example.inputs.push_back(Normal({channels}));
        example.inputs.push_back(Uniform({channels}, 0.5, 2));
      }
      return example;
    };
    const auto grouping = [&](int64_t groups) {
      return form == Form::kGroup ? Arguments{{"group", groups}} : Arguments();
    };

    const bool rms = form == Form::kRootMeanSquare;
    Example& paper = add("on paper", Given({1, 1, 2}, {1, 7}), 1,
                         grouping(1).With({rms ? "eps" : "epsilon", 0.0}));
    const int64_t size = settings.has_images() ? 1 : 2;
    paper.inputs[1] = Given({size}, std::vector<double>(size, 5));
    paper.inputs[2] = Given({size}, std::vector<double>(size, 10));
    paper.Gives({rms ? Given({1, 1, 2}, {11, 17}) : Given({1, 1, 2}, {5, 15})});
    add("short scale", Normal({2, 4}), 3, grouping(2))
        .Fails("scale must have 4");

    if (!settings.has_images()) {
      const int64_t m = s.Size(0, 5), n = s.Size(4, 40);
      add("rows", Normal({m, n}), n, {});
      add("planes", Normal({2, m, 2, n}), 2 * n, {{"axis", -2}});
      const int64_t many = s.Size(2000, 2200);
      add("long row", Normal({1, many}), many, {});
      add("only Y", Normal({s.Size(60, 70), n}), n, {}).Outputs(1);
      if (rms) return;
      s.Add("no scale", {Normal({m, 2, n})});
      s.Add("only Y, no scale", {Normal({m, 2, n})}).Outputs(1);
      return;
    }
    for (const Order order : {Order::kNCHW, Order::kNHWC}) {
      const int64_t groups = s.Size(1, 3), channels = groups * s.Size(1, 6);
      const Sample x =
          Normal(conv::SampleImages(s, s.Size(1, 2), channels, order).shape());
      const Arguments args =
          grouping(groups).With({"order", conv::NameOf(order)});
      add(conv::NameOf(order), x, channels, args);
      if (form != Form::kBatch) continue;
      add("only Y", x, channels, args).Outputs(1);
      // Folded into one factor and one shift, an infinite scale gives NaN.
      add("inference", x, channels, args.With({"is_test", 1}))
          .Outputs(1)
          .inputs[1] = Uniform({channels}, -2, 2);
    }
    if (form == Form::kBatch) return;
    add("many positions", Normal({1, s.Size(130, 600), 2}), 2,
        grouping(1).With({"order", "NHWC"}));
    if (form != Form::kGroup) return;
    add("uneven groups", Normal({2, 3}), 3, grouping(2)).Fails("equal groups");
  }
};

struct BatchNorm : Standardize {
  void Reference(In<double> x, In<double> scale, In<double> bias,
                 In<double> mean, In<double> var, Result<double> y,
                 Result<double> running_mean, Result<double> running_var,
                 Result<double> saved_mean, Result<double> inv_std) const {
    Define({x, scale, bias, mean, var},
           {y, running_mean, running_var, saved_mean, inv_std});
  }
};

// The forms whose statistics are each sample's own. They have a kernel.
struct SampleNorm : Standardize {
  kernels::Normalization plan;

  void ParseArguments() const { settings.Check(); }

  // Returns the shape of a statistic.
  Shape Plan(const Shape& x) {
    const Form form = settings.form;
    plan = {.epsilon = settings.epsilon,
            .centers = form != Form::kRootMeanSquare,
            .gives_root = form == Form::kLayer};
    if (!settings.has_images()) {
      const Shape rows = x.First(x.Axis(settings.axis));
      plan.batch = rows.size();
      plan.channels = x.From(settings.axis).size();
      return form == Form::kLayer ? rows.Append(1) : rows;
    }
    const conv::Images images(x, settings.order);
    plan.groups = form == Form::kGroup ? settings.group : images.channels;
    if (form == Form::kGroup)
      EnforceEqualGroups(images.channels, x, plan.groups);
    plan.batch = images.batch;
    plan.channels = form == Form::kGroup ? images.channels / plan.groups : 1;
    plan.positions = images.positions();
    if (settings.order == Order::kNHWC)
      plan.layout = kernels::Normalization::Layout::kChannelsLast;
    return {plan.batch, plan.groups};
  }

  void Prepare(Shapes& s) {
    settings.CheckAffine(s.has_input(1), s.has_input(2));
    const Shape statistic = Plan(s.input(0));
    for (const int i : {1, 2}) s.ExpectSize(i, plan.groups * plan.channels);
    s.SetOutput(0, s.input(0));
    for (int i = 1; i <= spread_output(); ++i) s.SetOutput(i, statistic);
    s.AllowInPlace(0, 0);
  }
};

struct CentredNorm : SampleNorm {
  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> scale, In<T> bias, Out<T> y,
           Out<T> mean, Out<T> spread) const {
    kernels::Normalize<T>(ctx, plan,
                          {x.data(), scale.data(), bias.data(), y.data(),
                           mean.data(), spread.data()});
  }

  void Reference(In<double> x, In<double> scale, In<double> bias,
                 Result<double> y, Result<double> mean,
                 Result<double> spread) const {
    Define({x, scale, bias}, {y, mean, spread});
  }
};

struct RootMeanSquareNorm : SampleNorm {
  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> scale, In<T> bias, Out<T> y,
           Out<T> inv_std) const {
    kernels::Normalize<T>(ctx, plan,
                          {x.data(), scale.data(), bias.data(), y.data(),
                           nullptr, inv_std.data()});
  }

  void Reference(In<double> x, In<double> scale, In<double> bias,
                 Result<double> y, Result<double> inv_std) const {
    Define({x, scale, bias}, {y, inv_std});
  }
};

struct SpatialBNGradient {
  Settings settings = {Form::kBatch};

  void Describe(Schema& s) {
    s.GradientOf("SpatialBN")
        .Input("X")
        .Input("scale")
        .Input("dY")
        .Input("saved_mean")
        .Input("inv_std")
        .Output("dX", "", kOptional)
        .Output("dscale", "", kOptional)
        .Output("dbias", "", kOptional);
    settings.Describe(s);
  }

  void Expand(Builder& b) const { ExpandBatchNormGradient(settings, b); }
};

}  // namespace

void RegisterStandardizers(Registry& r) {
  r.AddReal<BatchNorm>("SpatialBN", {{{Form::kBatch}}});
  r.AddReal<CentredNorm>("InstanceNorm", {{{{Form::kInstance}}}});
  r.AddReal<CentredNorm>("GroupNorm", {{{{Form::kGroup}}}});
  r.AddReal<CentredNorm>("LayerNorm", {{{{Form::kLayer}}}});
  r.AddReal<RootMeanSquareNorm>("RMSNorm", {{{{Form::kRootMeanSquare}}}});
  r.AddReal<SpatialBNGradient>("SpatialBNGradient");
}

}  // namespace doppio::normalization
