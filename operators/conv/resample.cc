// PadImage and ResizeNearest. Each pixel of their output is one of the input's,
// found by a map for each axis, or else a constant.

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_arguments.h"

namespace doppio::conv {
namespace {

// Y[i, j] = X[rows[i], columns[j]], where -1 stands for the constant.
class PixelMap {
 public:
  PixelMap() = default;
  template <class Source>
  PixelMap(const Images& x, const Shape& extents, const Source& source)
      : x_(x), y_(x.batch, x.channels, extents, x.order) {
    EnforceFitsInMemory(CheckedMul(y_.shape().size(), sizeof(float)));
    for (int axis = 0; axis < 2 && y_.size() > 0; ++axis) {
      int64_t run = 0, longest = 0;
      for (int64_t i = 0; i < extents[axis]; ++i) {
        const int64_t from = source(axis, i);
        run = i > 0 && from >= 0 && from == sources_[axis].back() ? run + 1 : 1;
        longest = std::max(longest, run);
        sources_[axis].push_back(from);
      }
      most_repeats_ *= longest;
    }
  }

  const Images& x() const { return x_; }
  const Images& y() const { return y_; }

  template <class T>
  void Gather(const Context& ctx, const T* x, T constant, T* y) const {
    ForPixels(ctx, [&](int64_t from, int64_t to, int64_t width) {
      for (int64_t c = 0; c < width; ++c) {
        y[to + c] = from < 0 ? constant : x[from + c];
      }
    });
  }

  template <class T>
  void Scatter(const Context& ctx, const T* dy, T* dx) const {
    // A long float32 sum drifts.
    constexpr int64_t kMostInSequence = 128;
    if (most_repeats_ <= kMostInSequence) return Accumulate(ctx, dy, dx);
    const Scratch<double> sums(x_.size());
    Accumulate(ctx, dy, sums.data());
    std::copy_n(sums.data(), x_.size(), dx);
  }

 private:
  template <class T, class Sum>
  void Accumulate(const Context& ctx, const T* dy, Sum* dx) const {
    std::fill_n(dx, x_.size(), 0);
    ForPixels(ctx, [&](int64_t from, int64_t to, int64_t width) {
      for (int64_t c = 0; c < width && from >= 0; ++c) {
        dx[from + c] += dy[to + c];
      }
    });
  }

  // Calls visit(offset in X or -1, offset in Y, elements).
  template <class Visit>
  void ForPixels(const Context& ctx, const Visit& visit) const {
    if (y_.size() == 0) return;
    const int64_t width = x_.order == Order::kNHWC ? x_.channels : 1;
    const int64_t in_line = x_.extents[1], out_size = y_.positions() * width;
    ParallelFor(
        ctx, y_.size() / out_size, out_size, [&](int64_t begin, int64_t end) {
          int64_t to = begin * out_size;
          for (int64_t plane = begin; plane < end; ++plane) {
            for (const int64_t i : sources_[0]) {
              const int64_t line = plane * x_.positions() + i * in_line;
              for (const int64_t j : sources_[1]) {
                const int64_t from = i < 0 || j < 0 ? -1 : (line + j) * width;
                if (width == 1) {
                  visit(from, to, 1);
                } else {
                  visit(from, to, width);
                }
                to += width;
              }
            }
          }
        });
  }

  Images x_, y_;
  std::vector<int64_t> sources_[2];
  int64_t most_repeats_ = 1;  // Of one pixel of X, side by side in Y.
};

// For references: calls pixel(n, c, i, j) for each element of Y.
template <class Pixel>
void FillImages(const Images& images, Result<double> y, const Pixel& pixel) {
  y.Resize(images.shape());
  for (int64_t e = 0; e < y.size(); ++e) {
    const int64_t p = e % images.positions(), plane = e / images.positions();
    const int64_t n = plane / images.channels, c = plane % images.channels;
    y[images.Index(n, c, p)] =
        pixel(n, c, p / images.extents[1], p % images.extents[1]);
  }
}

struct Padding {
  enum class Mode { kConstant, kReflect, kEdge };
  Order order = Order::kNCHW;
  PerAxis pad{"pad", -INT32_MAX, true};
  Mode mode = Mode::kConstant;
  double value = 0;

  void Describe(Schema& s) {
    DescribeOrder(s.ChannelsLast(LayoutRule::kSameSpeed), &order);
    pad.Describe(s, "Pixels to add on every side, or to cut if negative.");
    s.Arg("mode", &mode, {"constant", "reflect", "edge"},
          "New pixels are `value`, mirror the image about its outermost "
          "pixels, or repeat those.")
        .Arg("value", &value, "The constant.");
  }

  // The images with the padding added, or with `sign` -1 taken off.
  Images Padded(const Shape& shape, int sign) const {
    const std::vector<int64_t> pads = pad.Resolve(2, 0);
    Images images(shape, order);
    for (int i = 0; i < 2; ++i) {
      const int64_t extent =
          CheckedAdd(images.extents[i], sign * (pads[i] + pads[2 + i]));
      DOPPIO_ENFORCE(extent >= 0, "the padding leaves {} on an axis of {}",
                     extent, shape);
      images.extents = images.extents.With(i, extent);
    }
    return images;
  }

  PixelMap Map(const Shape& shape) const {
    const Images x(shape, order);
    const std::vector<int64_t> pads = pad.Resolve(2, 0);
    for (int i = 0; i < 4 && mode != Mode::kConstant; ++i) {
      DOPPIO_ENFORCE(
          (mode == Mode::kReflect ? pads[i] : 0) < x.extents[i % 2] &&
              x.extents[i % 2] > 0,
          "the image {} is too small to give {} pixels of padding", x.extents,
          pads[i]);
    }
    return {x, Padded(shape, 1).extents, [&](int axis, int64_t i) -> int64_t {
              const int64_t at = i - pads[axis], last = x.extents[axis] - 1;
              if (at >= 0 && at <= last) return at;
              if (mode == Mode::kConstant) return -1;
              if (mode == Mode::kEdge) return at < 0 ? 0 : last;
              return at < 0 ? -at : 2 * last - at;
            }};
  }
};

struct PadImage {
  Padding padding;
  PixelMap map;

  void Describe(Schema& s) {
    s.Doc("Adds a border to images, or cuts one off.")
        .Input("X", "[N, C, H, W], or [N, H, W, C] in NHWC", kImages)
        .Output("Y", "In the same order.", kImages);
    padding.Describe(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 4);
    map = padding.Map(s.input(0));
    s.SetOutput(0, map.y().shape());
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Out<T> y) const {
    map.Gather(ctx, x.data(), static_cast<T>(padding.value), y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("PadImageGradient", {g.output_grad(0)}, g.args()));
  }

  void Reference(In<double> x, Result<double> y) const {
    const Images in(x.shape(), padding.order);
    const std::vector<int64_t> pads = padding.pad.Resolve(2, 0);
    const auto fold = [&](int64_t at, int64_t n) {
      const int64_t edge = std::max<int64_t>(0, std::min(at, n - 1));
      return padding.mode == Padding::Mode::kEdge      ? edge
             : padding.mode == Padding::Mode::kReflect ? 2 * edge - at
                                                       : at;
    };
    FillImages(padding.Padded(x.shape(), 1), y,
               [&](int64_t n, int64_t c, int64_t i, int64_t j) {
                 const int64_t h = in.extents[0], w = in.extents[1];
                 i = fold(i - pads[0], h);
                 j = fold(j - pads[1], w);
                 return i < 0 || i >= h || j < 0 || j >= w
                            ? padding.value
                            : x[in.Index(n, c, i * w + j)];
               });
  }

  void Examples(Samples& s) const {
    const Sample row = Given({1, 1, 1, 3}, {1, 2, 3});
    s.Add("on paper", {row}, {{"pads", {0, 2, 0, 1}}, {"mode", "reflect"}})
        .Gives({Given({1, 1, 1, 6}, {3, 2, 1, 2, 3, 2})});
    for (const char* mode : {"constant", "reflect", "edge"}) {
      const auto order = static_cast<Order>(s.Size(0, 1));
      s.Add(mode, {Normal(SampleImages(s, 2, s.Size(0, 4), order).shape())},
            {{"pads", {s.Size(0, 4), s.Size(0, 4) - 2, s.Size(0, 4) - 2, 1}},
             {"mode", mode},
             {"value", 0.5},
             {"order", NameOf(order)}});
    }
    s.Add("wide mirror", {row}, {{"pad", 1}, {"mode", "reflect"}})
        .Fails("too small");
    s.Add("deep cut", {row}, {{"pad", -1}}).Fails("leaves -1");
  }
};

struct PadImageGradient {
  Padding padding;
  PixelMap map;

  void Describe(Schema& s) {
    s.GradientOf("PadImage").Input("dY", "", kImages).Output("dX", "", kImages);
    padding.Describe(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 4);
    map = padding.Map(padding.Padded(s.input(0), -1).shape());
    s.SetOutput(0, map.x().shape());
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, Out<T> dx) const {
    map.Scatter(ctx, dy.data(), dx.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("PadImage", {g.output_grad(0)}, g.args().Without("value")));
  }
};

// Caffe2 does this arithmetic in float32, and its rounding picks the pixels.
struct Zoom {
  Order order = Order::kNCHW;
  double scales[2] = {1, 1};

  void Describe(Schema& s) {
    s.Input("scales", "[2]: height_scale and width_scale, in their place.",
            kOptional | kValue)
        .Arg("height_scale", &scales[0], "Positive.")
        .Arg("width_scale", &scales[1], "Positive.");
    DescribeOrder(s.ChannelsLast(LayoutRule::kSameSpeed), &order);
  }

  // X is that input, and the scales are the next.
  PixelMap Map(Shapes& s, int input) const {
    s.ExpectRank(input, 4);
    s.ExpectInput(input + 1, {2});
    const Images x(s.input(input), order);
    float factors[2];
    Shape extents;
    for (int i = 0; i < 2; ++i) {
      double scale = scales[i];
      if (s.has_input(input + 1)) {
        const Tensor& given = s.value(input + 1);
        DOPPIO_ENFORCE(given.dtype() == DType::kFloat32 ||
                           given.dtype() == DType::kFloat64,
                       "scales must be float32 or float64, not {}",
                       given.dtype());
        scale = given.dtype() == DType::kFloat32
                    ? static_cast<const float*>(given.raw())[i]
                    : static_cast<const double*>(given.raw())[i];
      }
      DOPPIO_ENFORCE(
          scale > 0 && scale * std::max<int64_t>(x.extents[i], 1) < INT32_MAX,
          "the scale {} must be positive and keep the axis below 2^31", scale);
      factors[i] = static_cast<float>(scale);
      extents = extents.Append(static_cast<int64_t>(x.extents[i] * factors[i]));
    }
    return {x, extents, [&](int axis, int64_t i) {
              return std::min(static_cast<int64_t>(i / factors[axis]),
                              x.extents[axis] - 1);
            }};
  }
};

struct ResizeNearest {
  Zoom zoom;
  PixelMap map;

  void Describe(Schema& s) {
    s.Doc(
         "Resizes images by repeating or dropping pixels: Y[i, j] = "
         "X[floor(i / height_scale), floor(j / width_scale)].")
        .Input("X", "[N, C, H, W], or [N, H, W, C] in NHWC", kImages)
        .Output("Y",
                "With floor(H height_scale) by floor(W width_scale) pixels.",
                kImages);
    zoom.Describe(s);
  }

  void Prepare(Shapes& s) {
    map = zoom.Map(s, 0);
    s.SetOutput(0, map.y().shape());
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*scales*/, Out<T> y) const {
    map.Gather(ctx, x.data(), T{0}, y.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0,
                   g.Op("ResizeNearestGradient",
                        {g.output_grad(0), g.input(0), g.input(1)}, g.args()));
  }

  void Reference(In<double> x, In<double> scales, Result<double> y) const {
    const Images in(x.shape(), zoom.order);
    const double* given = scales.present() ? scales.data() : zoom.scales;
    const auto down = static_cast<float>(given[0]),
               across = static_cast<float>(given[1]);
    const auto whole = [](float v) { return static_cast<int64_t>(v); };
    const int64_t h = in.extents[0], w = in.extents[1];
    FillImages(
        {in.batch, in.channels, {whole(h * down), whole(w * across)}, in.order},
        y, [&](int64_t n, int64_t c, int64_t i, int64_t j) {
          return x[in.Index(n, c, whole(i / down) * w + whole(j / across))];
        });
  }

  void Examples(Samples& s) const {
    const Sample row = Given({1, 1, 1, 2}, {1, 2});
    s.Add("on paper", {row}, {{"width_scale", 2.5}})
        .Gives({Given({1, 1, 1, 5}, {1, 1, 1, 2, 2})});
    const auto order = static_cast<Order>(s.Size(0, 1));
    const Sample x = Normal(SampleImages(s, 2, s.Size(0, 4), order).shape());
    s.Add("up and down", {x},
          {{"height_scale", 2.0},
           {"width_scale", 0.7},
           {"order", NameOf(order)}});
    s.Add("fed scales", {x, Given({2}, {1.5, 2})}, {{"order", NameOf(order)}});
    s.Add("no width", {row}, {{"width_scale", 0.0}}).Fails("positive");
  }
};

struct ResizeNearestGradient {
  Zoom zoom;
  PixelMap map;

  void Describe(Schema& s) {
    s.GradientOf("ResizeNearest")
        .Input("dY", "", kImages)
        .Input("X", "", kShapeOnly | kImages)
        .Output("dX", "", kImages);
    zoom.Describe(s);
  }

  void Prepare(Shapes& s) {
    map = zoom.Map(s, 1);
    s.ExpectInput(0, map.y().shape());
    s.SetOutput(0, s.input(1));
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, AnyIn /*x*/, AnyIn /*scales*/,
           Out<T> dx) const {
    map.Scatter(ctx, dy.data(), dx.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("ResizeNearest", {g.output_grad(0), g.input(2)}, g.args()));
  }
};

}  // namespace

void RegisterResampling(Registry& r) {
  r.AddReal<PadImage>("PadImage");
  r.AddReal<PadImageGradient>("PadImageGradient");
  r.AddReal<ResizeNearest>("ResizeNearest");
  r.AddReal<ResizeNearestGradient>("ResizeNearestGradient");
}

}  // namespace doppio::conv
