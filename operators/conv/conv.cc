// Conv and ConvTranspose, their gradients, and ImagePatches. A transposed
// convolution is the gradient of a convolution's input.

#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/filters.h"
#include "doppio/operators/conv/forward_pass.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/matmul/activation.h"

namespace doppio::conv {
namespace {

using kernels::Activation;

// Inputs for any operator that takes X and W, and perhaps b.
void AddExamples(const FilterArguments& filters, bool takes_bias, Samples& s) {
  const int rank = filters.window.rank ? filters.window.rank : 2;
  const auto add = [&](const char* name, int axes, int64_t groups,
                       int64_t channels, int64_t outputs, int64_t most_taps,
                       const Arguments& args) {
    const auto order = static_cast<Order>(s.Size(0, 1));
    Shape kernel;
    for (int i = 0; i < axes; ++i) kernel = kernel.Append(s.Size(1, most_taps));
    const Images x = SampleImages(s, axes, groups * channels, order);
    const Images w = filters.transposed
                         ? Images(groups * channels, outputs, kernel, order)
                         : Images(groups * outputs, channels, kernel, order);
    Example& example =
        s.Add(name, {Normal(x.shape()), Normal(w.shape())},
              args.With({"order", NameOf(order)}).With({"group", groups}));
    if (takes_bias && s.Size(0, 3) > 0) {
      example.inputs.push_back(Normal({groups * outputs}));
    }
  };
  std::vector<int64_t> pads(2 * rank);
  for (int64_t& pad : pads) pad = s.Size(0, 2);
  add("plain", rank, 1, s.Size(0, 4), s.Size(0, 20), 3, {});
  add("pointwise", rank, 1, s.Size(1, 20), s.Size(1, 70), 1, {});
  add("padded", rank, 1, s.Size(1, 18), 3, 3, {{"pads", pads}});
  add("strided and dilated", rank, 1, 2, 3, 3,
      {{"stride", s.Size(1, 4)}, {"dilation", 2}, {"pads", pads}});
  add("groups", rank, s.Size(2, 3), 2, s.Size(1, 3), 2, {{"pad", 1}});
  add("depthwise", rank, s.Size(2, 18), 1, 1, 3,
      {{"stride", s.Size(1, 2)}, {"dilation", s.Size(1, 2)}, {"pads", pads}});
  if (filters.transposed) {
    add("lengthened", rank, 1, 2, 3, 3, {{"stride", 2}, {"adj", 1}});
  } else {
    add("same", rank, 1, 2, 3, 3,
        {{"stride", s.Size(1, 4)}, {"legacy_pad", 2}});
    // The last axis has inputs left over, and so its padding is negative.
    const Shape inner = Shape{3, 3}.First(rank - 1);
    s.Add("same, with cropped rows",
          {Normal(Shape{1, 2}.Concat(inner).Append(6)),
           Normal(Shape{3, 2}.Concat(Shape{4, 4}.First(rank - 1)).Append(2))},
          {{"stride", 6}, {"legacy_pad", 2}});
    add("far apart", rank, 1, 2, 3, 2, {{"stride", 1 << 30}, {"pad", 1 << 30}});
  }
  if (filters.window.rank == 0) {
    add("sequences", 1, 1, 3, 4, 4, {{"stride", 2}, {"pad", 1}});
    add("volumes", 3, 1, 2, 2, 2, {{"strides", {1, 2, 1}}, {"pad", 1}});
  }
  if (takes_bias) {
    for (const char* name : {"relu", "tanh", "sigmoid"}) {
      add(name, rank, s.Size(1, 2), 1, s.Size(1, 2), 2, {{"activation", name}});
    }
  }

  const Shape ones = Shape{1, 1, 1}.First(rank);
  const Sample x = Normal(Shape{1, 2}.Concat(ones)),
               w = Normal(Shape{2, 2}.Concat(ones));
  s.Add("other channels", {Normal(Shape{1, 3}.Concat(ones)), w})
      .Fails("3 channels");
  s.Add("other kernel", {x, w}, {{"kernel", 2}}).Fails("the kernel is");
  s.Add("no stride", {x, w}, {{"stride", 0}}).Fails("stride is 0");
  s.Add("half a stride", {x, w}, {{"stride_h", 1}}).Fails("stride_w");
  s.Add("uneven groups", {x, w}, {{"group", 3}}).Fails("equal groups");
}

struct Conv {
  FilterArguments filters;
  Activation activation = Activation::kNone;
  Filtering plan;
  ForwardPass forward;

  void Describe(Schema& s) {
    if (filters.transposed) {
      s.Doc(
          "The adjoint of Conv: each position of X adds a filter to Y. An "
          "axis of n becomes (n - 1) stride + (kernel - 1) dilation + 1 + "
          "adj, less the padding.");
    } else if (filters.window.rank == 0) {
      s.Doc(
          "Convolution over 1 to 3 axes: Y[n, m, o] = activation(b[m] + sum "
          "of W[m, c, t] X[n, c, o stride + t dilation - pad]). The kernel's "
          "size is W's.");
    } else {
      s.Doc(fmt::format("Conv, for an X of {} axes.", filters.window.rank + 2));
    }
    s.Input("X", "[N, C, ...], or [N, ..., C] in NHWC", kImages)
        .Input("W", filters.transposed
                        ? "[C, M / group, ...], or [C, ..., M / group]"
                        : "[M, C / group, ...], or [M, ..., C / group]")
        .Input("b", "[M]", kOptional)
        .Output("Y", "[N, M, ...], or [N, ..., M]", kImages)
        .OnDevice()
        .HasEpilogue();
    matmul::DescribeActivation(s, &activation);
    filters.Describe(s);
    s.ChannelsLast(LayoutRule::kFaster, &Conv::WithChannelsLast);
  }

  std::optional<Equivalent> WithChannelsLast(
      const Arguments& args, std::span<const int> /*ranks*/) const {
    return filters.WithChannelsLast("Fused", "", args);
  }

  void Prepare(Shapes& s) {
    plan = filters.Plan(s.input(0), s.input(1));
    s.ExpectInput(2, {plan.y.channels});
    s.SetOutput(0, plan.y.shape());
    forward.Prepare(s, filters, plan.kernel);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> b, Out<T> y) const {
    const PixelsIn<T> pixels(ctx, plan.x, x.data());
    const kernels::Epilogue<T> epilogue = {.bias = b.data(),
                                           .activation = activation};
    WritePixels(ctx, plan.y, y.data(), [&](T* out) {
      forward.Run<T>(ctx, pixels.data(), w, epilogue, out);
    });
  }

  void Gradient(GradientBuilder& g) const {
    const Values d =
        g.Op(filters.name() + "Gradient",
             {g.input(0), g.input(1), matmul::GradientBefore(activation, g)},
             g.args().Without("activation"), 3);
    g.SetInputGrads({d[2], d[0]});
    if (g.wants_input_grad(2)) g.SetInputGrad(2, d[1]);
  }

  void Reference(In<double> x, In<double> w, In<double> b,
                 Result<double> y) const {
    const Filtering f = filters.Plan(x.shape(), w.shape());
    const Images &in = f.geometry.input, &out = f.geometry.output;
    y.Resize(f.y.shape());
    for (int64_t e = 0; e < out.size(); ++e) {
      const int64_t o = e % out.positions(),
                    m = e / out.positions() % out.channels,
                    n = e / out.positions() / out.channels;
      const int64_t first =
          m / (out.channels / filters.group) * f.weights.channels;
      for (int64_t t = 0; t < f.weights.positions(); ++t) {
        const int64_t source = f.geometry.Source(o, t);
        for (int64_t c = 0; c < f.weights.channels; ++c) {
          const double weight = w[f.weights.Index(m, c, t)];
          const int64_t i = in.Index(n, first + c, source),
                        j = out.Index(n, m, o);
          if (!filters.transposed) {
            y[j] += weight * (source < 0 ? 0 : x[i]);
          } else if (source >= 0) {
            y[i] += weight * x[j];
          }
        }
      }
    }
    const int64_t inner = f.y.order == Order::kNCHW ? f.y.positions() : 1;
    for (int64_t e = 0; e < y.size(); ++e) {
      y[e] = matmul::Activate(
          activation, y[e] + (b.present() ? b[e / inner % f.y.channels] : 0));
    }
  }

  void Examples(Samples& s) const {
    const Shape ones =
        Shape{1, 1, 1, 1}.First(1 + std::max(filters.window.rank, 1));
    const Sample x = Given(ones.Append(3), {1, 2, 3}),
                 w = Given(ones.Append(2), {10, 1});
    s.Add("on paper", {x, w, Given({1}, {100})})
        .Gives({filters.transposed ? Given(ones.Append(4), {110, 121, 132, 103})
                                   : Given(ones.Append(2), {112, 123})});
    s.Add("long b", {x, w, Normal({2})}).Fails("b must be [1]");
    if (!filters.transposed)
      s.Add("wide W", {w, x}).Fails("the window spans 3");
    AddExamples(filters, true, s);
  }
};

struct ConvGradient {
  FilterArguments filters;
  bool no_bias = false;
  Filtering plan;
  kernels::ReductionPlan channel_sums;

  void Describe(Schema& s) {
    s.GradientOf(filters.name())
        .Input("X", "", kImages)
        .Input("W")
        .Input("dY", "", kImages)
        .Output("dW", "", kOptional)
        .Output("db", "", kOptional | kImages)  // It is dX with no_bias.
        .Output("dX", "", kOptional | kImages)
        .Arg("no_bias", &no_bias, "Leaves db out, so that dX comes second.")
        .OnDevice();
    filters.Describe(s);
    if (filters.internal) {
      s.Internal();
    } else {
      s.ChannelsLast(LayoutRule::kFaster, &ConvGradient::WithChannelsLast);
    }
  }

  std::optional<Equivalent> WithChannelsLast(
      const Arguments& args, std::span<const int> /*ranks*/) const {
    return filters.WithChannelsLast("ChannelsLast", "Gradient", args);
  }

  void Prepare(Shapes& s) {
    plan = filters.Plan(s.input(0), s.input(1));
    s.ExpectInput(2, plan.y.shape());
    s.SetOutput(0, s.input(1));
    if (!no_bias) s.SetOutput(1, {plan.y.channels});
    s.SetOutput(2 - no_bias, s.input(0));
    channel_sums = {{plan.y.batch * plan.y.positions(), plan.y.channels}, 1};
    s.SetMultiplyAdds(plan.kernel.multiply_adds() *
                      (s.wants_output(0) + s.wants_output(2 - no_bias)));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> dy, Out<T> dw,
           Out<T> second, Out<T> third) const {
    const PixelsIn<T> dy_pixels(ctx, plan.y, dy.data());
    if (!no_bias && second.wanted()) {
      kernels::Reduce(ctx, channel_sums, kernels::Reducer::kSum, dy.dtype(),
                      dy_pixels.data(), second.raw());
    }
    if (dw.wanted()) {
      const PixelsIn<T> pixels(ctx, plan.x, x.data());
      const T *in = pixels.data(), *out = dy_pixels.data();
      if (filters.transposed) std::swap(in, out);
      kernels::FilterGradient<T>(ctx, plan.kernel, in, out, dw.data());
    }
    const Out<T> dx = no_bias ? second : third;
    if (!dx.wanted()) return;
    WritePixels(ctx, plan.x, dx.data(), [&](T* out) {
      if (filters.transposed) {
        kernels::Convolve<T>(ctx, plan.kernel, dy_pixels.data(), w.data(),
                             nullptr, {}, out);
      } else {
        kernels::InputGradient<T>(ctx, plan.kernel, dy_pixels.data(), w.data(),
                                  out);
      }
    });
  }

  // With u, v and c arriving at dX, dW and db, this differentiates
  // dY . (Conv(u, W) + Conv(X, v, c)).
  void Gradient(GradientBuilder& g) const {
    const Arguments args = g.args().Without("no_bias");
    const std::string forward = filters.name();
    const Value x = g.input(0), w = g.input(1), dy = g.input(2);
    const Value c =
        !no_bias && g.has_output_grad(1) ? g.output_grad(1) : Value();
    Values terms;
    g.SetInputGrads({Value(), Value()});
    if (g.has_output_grad(0) || c) {
      const Value v =
          g.has_output_grad(0) ? g.output_grad(0) : g.Op("FillLike", {w});
      terms.push_back(g.Op(forward, {x, v, c}, args));
      g.SetInputGrad(0, g.Op(forward + "Gradient", {x, v, dy}, args, 3)[2]);
    }
    if (g.has_output_grad(2 - no_bias)) {
      const Value u = g.output_grad(2 - no_bias);
      terms.push_back(g.Op(forward, {u, w}, args));
      g.SetInputGrad(1, g.Op(forward + "Gradient", {u, w, dy}, args));
    }
    g.SetInputGrad(2, terms.size() == 1 ? terms[0] : g.Op("Sum", terms));
  }
};

struct ImagePatches {
  FilterArguments filters;
  Filtering plan;

  void Describe(Schema& s) {
    s.Doc(
         "What each output position of Conv(X, W) sees of X, padding included. "
         "With one group, Conv in NHWC is this times the transpose of W as a "
         "matrix.")
        .Input("X", "As for Conv.")
        .Input("W", "As for Conv. Only its shape matters.", kShapeOnly)
        .Output(
            "patches",
            "A row for each image and output position. Its columns are in "
            "the order of W's axes after the first, for each group in turn.")
        .NoGradient("it serves statistics; differentiate Conv instead")
        .OnDevice();
    filters.Describe(s);
  }

  void Prepare(Shapes& s) {
    plan = filters.Plan(s.input(0), s.input(1));
    s.SetOutput(0, {CheckedMul(plan.y.batch, plan.y.positions()),
                    CheckedMul(plan.x.channels, plan.weights.positions())});
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*w*/, Out<T> y) const {
    if (y.size() == 0) return;
    const PixelsIn<T> pixels(ctx, plan.x, x.data());
    kernels::ImagePatches(ctx, plan.kernel, pixels.data(), y.data());
  }

  void Reference(In<double> x, AnyIn w, Result<double> y) const {
    const Filtering f = filters.Plan(x.shape(), w.shape());
    const int64_t taps = f.weights.positions(), channels = f.weights.channels;
    const int64_t rows = f.y.batch * f.y.positions(),
                  columns = f.x.channels * taps;
    y.Resize({rows, columns});
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t row = e / columns, c = e % columns / taps, t = e % taps;
      const int64_t source = f.geometry.Source(row % f.y.positions(), t);
      y[row * columns + f.weights.Index(c / channels, c % channels, t)] =
          source < 0 ? 0 : x[f.x.Index(row / f.y.positions(), c, source)];
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({1, 2, 2}, {1, 2, 3, 4}), Normal({5, 2, 2})},
          {{"pads", {1, 0}}})
        .Gives({Given({2, 4}, {0, 1, 0, 3, 1, 2, 3, 4})});
    AddExamples(filters, false, s);
  }
};

}  // namespace

void RegisterConvolutions(Registry& r) {
  for (const FilterArguments& form :
       {FilterArguments{{0}}, {{1}}, {{2}}, {{3}}, {{0}, true}}) {
    r.AddReal<Conv>(form.name(), {form});
    r.AddReal<ConvGradient>(form.name() + "Gradient", {form});
  }
  r.AddReal<ConvGradient>("ChannelsLastConvGradient", {{.internal = true}});
  r.AddReal<ConvGradient>("ChannelsLastConvTransposeGradient",
                          {{.transposed = true, .internal = true}});
  r.AddReal<ImagePatches>("ImagePatches");
}

}  // namespace doppio::conv
