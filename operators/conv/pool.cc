// MaxPool and AveragePool, and their derivatives.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"
#include "doppio/operators/kernels/pool.h"
#include "doppio/operators/kernels/sliding.h"

namespace doppio::conv {
namespace {

struct PoolArguments {
  bool average = false;
  WindowArguments window;
  bool global_pooling = false, count_include_pad = false;

  std::string name() const {
    return (average ? "AveragePool" : "MaxPool") + Suffix(window.rank);
  }

  void Describe(Schema& s) {
    window.Describe(s);
    s.Arg("global_pooling", &global_pooling,
          "The window is the whole image, whatever `kernel` says.")
        .OnDevice()
        .ChannelsLast(LayoutRule::kFaster);
    if (!average) return;
    s.Arg("count_include_pad", &count_include_pad,
          "Divides by the window's size, not by the part inside the image.");
  }

  Geometry Plan(const Shape& shape) const {
    const Images x = window.ImagesOf(shape);
    DOPPIO_ENFORCE(global_pooling || window.kernel.given(),
                   "it needs `kernel` or `global_pooling`");
    const Geometry geometry = window.Over(
        x,
        global_pooling ? x.extents
                       : Shape(window.kernel.Resolve(x.extents.rank(), 1)),
        x.channels);
    for (const kernels::WindowAxis& axis : geometry.window.axes) {
      DOPPIO_ENFORCE(axis.dilation == 1, "dilation is {}, but must be 1",
                     axis.dilation);
      DOPPIO_ENFORCE(!global_pooling || (axis.pad == 0 && axis.out == 1),
                     "global_pooling takes no padding");
      DOPPIO_ENFORCE(
          axis.in > 0 && axis.pad < axis.kernel &&
              axis.Source(axis.out - 1, 0) < axis.in,
          "a window of {} holds nothing but padding, on the image {}",
          axis.kernel, x.extents);
    }
    return geometry;
  }
};

struct Pool {
  PoolArguments pool;
  Geometry plan;

  void Describe(Schema& s) {
    s.Doc(pool.window.rank > 0 ? fmt::format("{}, for an X of {} axes.",
                                             PoolArguments{pool.average}.name(),
                                             pool.window.rank + 2)
          : pool.average
              ? "The mean of each window, channel by channel, over 1 to 3 axes."
              : "The maximum of each window, channel by channel, over 1 to 3 "
                "axes. Elements that tie for it share the gradient equally.")
        .Input("X", "[N, C, ...], or [N, ..., C] in NHWC", kImages)
        .Output("Y", "In the same order.", kImages);
    pool.Describe(s);
  }

  void Prepare(Shapes& s) {
    plan = pool.Plan(s.input(0));
    s.SetOutput(0, plan.output.shape());
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    const PixelsIn<T> pixels(ctx, plan.input, x.data());
    WritePixels(ctx, plan.output, y.data(), [&](T* out) {
      if (pool.average) {
        kernels::AveragePool<T>(ctx, plan.window, pool.count_include_pad,
                                pixels.data(), out);
      } else {
        kernels::MaxPool<T>(ctx, plan.window, pixels.data(), out);
      }
    });
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0,
                   g.Op(pool.name() + "Gradient",
                        {g.input(0), g.output(0), g.output_grad(0)}, g.args()));
  }

  void Reference(In<double> x, Result<double> y) const {
    const Geometry g = pool.Plan(x.shape());
    const int64_t outputs = g.output.positions(), taps = g.window.taps();
    y.Resize(g.output.shape());
    for (int64_t e = 0; e < y.size(); ++e) {
      const int64_t o = e % outputs, c = e / outputs % g.output.channels,
                    n = e / outputs / g.output.channels;
      double sum = 0, most = -std::numeric_limits<double>::infinity();
      int64_t inside = 0;
      for (int64_t t = 0; t < taps; ++t) {
        const int64_t source = g.Source(o, t);
        if (source < 0) continue;
        const double v = x[g.input.Index(n, c, source)];
        if (v > most || std::isnan(v)) most = v;
        sum += v;
        ++inside;
      }
      y[g.output.Index(n, c, o)] =
          pool.average ? sum / (pool.count_include_pad ? taps : inside) : most;
    }
  }

  void Examples(Samples& s) const {
    const int rank = pool.window.rank ? pool.window.rank : 2;
    const auto add = [&](const char* name, int axes, const Arguments& args) {
      const auto order = static_cast<Order>(s.Size(0, 1));
      const int64_t channels = s.Size(0, axes == 3 ? 3 : 18);
      s.Add(name, {Normal(SampleImages(s, axes, channels, order).shape())},
            args.With({"order", NameOf(order)}));
    };
    const Arguments window = {{"kernel", 3}, {"stride", s.Size(1, 3)}};
    std::vector<int64_t> pads(2 * rank);
    for (int64_t& pad : pads) pad = s.Size(0, 2);
    add("tiles", rank, {{"kernel", 2}, {"stride", 2}});
    add("padded", rank, window.With({"pads", pads}));
    add("legacy", rank, window.With({"legacy_pad", s.Size(1, 3)}));
    add("global", rank, {{"global_pooling", 1}});
    if (pool.average) {
      add("with the padding", rank,
          window.With({"pads", pads}).With({"count_include_pad", 1}));
    }
    if (pool.window.rank == 0) {
      add("sequences", 1, window);
      add("volumes", 3, window.With({"pad", 1}));
    }

    const Shape ones = Shape{1, 1, 1, 1}.First(1 + rank);
    const Sample x = Given(ones.Append(5), {1, 5, 3, 2, 4});
    const Shape kernels = ones.From(2).Append(2);
    s.Add("on paper", {x},
          {{"kernels", kernels}, {"stride", 2}, {"legacy_pad", 3}})
        .Gives({pool.average ? Given(ones.Append(3), {3, 2.5, 4})
                             : Given(ones.Append(3), {5, 3, 4})});
    s.Add("no window", {x}).Fails("`kernel`");
    s.Add("wide window", {x}, {{"kernel", 6}}).Fails("the window spans 6");
    s.Add("wide padding", {x}, {{"kernel", 1}, {"pad", 1}})
        .Fails("nothing but padding");
  }
};

// Linear in its last input. The second derivative of MaxPool is its adjoint,
// which takes that input in X's shape to Y's.
struct PoolGradient {
  PoolArguments pool;
  bool adjoint = false;
  Geometry plan;

  void Describe(Schema& s) {
    const unsigned flags = kImages | (pool.average ? kShapeOnly : kNoGradient);
    s.GradientOf(adjoint ? "MaxPoolGradient" : pool.name())
        .Input("X", "", flags)
        .Input("Y", "", flags)
        .Input(adjoint ? "ddX" : "dY", "", kImages)
        .Output(adjoint ? "ddY" : "dX", "", kImages);
    pool.Describe(s);
  }

  void Prepare(Shapes& s) {
    plan = pool.Plan(s.input(0));
    s.ExpectInput(1, plan.output.shape());
    s.ExpectInput(2, s.input(adjoint ? 0 : 1));
    s.SetOutput(0, s.input(adjoint ? 1 : 0));
    if (!adjoint &&
        std::ranges::all_of(plan.window.axes, &kernels::WindowAxis::IsTiled)) {
      s.AllowInPlace(0, 0);
    }
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> y, In<T> v, Out<T> result) const {
    const PixelsIn<T> v_pixels(ctx, adjoint ? plan.input : plan.output,
                               v.data());
    WritePixels(
        ctx, adjoint ? plan.output : plan.input, result.data(), [&](T* out) {
          if (pool.average) {
            return kernels::AveragePoolGradient<T>(
                ctx, plan.window, pool.count_include_pad, v_pixels.data(), out);
          }
          const PixelsIn<T> pixels(ctx, plan.input, x.data());
          const PixelsIn<T> maxima(ctx, plan.output, y.data());
          if (adjoint) {
            kernels::MeanAtMaxima<T>(ctx, plan.window, pixels.data(),
                                     maxima.data(), v_pixels.data(), out);
          } else {
            kernels::MaxPoolGradient<T>(ctx, plan.window, pixels.data(),
                                        maxima.data(), v_pixels.data(), out);
          }
        });
  }

  void Gradient(GradientBuilder& g) const {
    const Value v = g.output_grad(0);
    g.SetInputGrad(
        2, pool.average
               ? g.Op("AveragePool", {v}, g.args())
               : g.Op(adjoint ? "MaxPoolGradient" : "MaxPoolGradientGradient",
                      {g.input(0), g.input(1), v}, g.args()));
  }
};

}  // namespace

void RegisterPools(Registry& r) {
  for (const bool average : {false, true}) {
    for (int rank = 0; rank <= 3; ++rank) {
      const PoolArguments form = {average, {rank}};
      r.AddReal<Pool>(form.name(), {form});
      r.AddReal<PoolGradient>(form.name() + "Gradient", {form});
    }
  }
  r.AddReal<PoolGradient>("MaxPoolGradientGradient", {{}, true});
}

}  // namespace doppio::conv
