// Resize and its gradient. Each axis is multiplied by a sparse matrix that
// Prepare computes, and the gradient by the transposes.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/core/sys/memory.h"
#include "doppio/operators/vision/resize_axis.h"

namespace doppio::vision {
namespace {

using kernels::SparseRows;

// What the inputs after X hold, or the arguments in their place.
struct ResizeTarget {
  std::vector<double> scales;
  std::vector<int64_t> sizes;
  std::vector<double> roi;
};

struct ResizeArguments {
  enum class Policy { kStretch, kNotLarger, kNotSmaller };

  ResizeTarget given;
  std::vector<int64_t> axes;
  Policy policy = Policy::kStretch;
  ResizeRule rule;
  double extrapolation_value = 0;

  void Describe(Schema& s) {
    s.Input("scales", "In place of the argument.", kOptional | kValue)
        .Input("sizes", "In place of the argument.", kOptional | kValue)
        .Input("roi",
               "For tf_crop_and_resize: where the crop starts on each axis, "
               "and then where it ends. 0 is the first pixel, and 1 the last.",
               kOptional | kValue)
        .Arg("scales", &given.scales,
             "A factor for each axis. The extents are rounded down.")
        .Arg("sizes", &given.sizes, "Instead, an extent for each axis.")
        .Arg("axes", &axes, "The axes to resize; all if none is given.")
        .Arg("keep_aspect_ratio_policy", &policy,
             {"stretch", "not_larger", "not_smaller"},
             "The last two scale all axes alike, to fit within `sizes` or to "
             "cover them.");
    rule.Describe(s);
    s.Arg("extrapolation_value", &extrapolation_value,
          "What a crop gives outside X.");
  }

  std::vector<int64_t> AxesOf(int rank) const {
    std::vector<int64_t> all(rank);
    std::iota(all.begin(), all.end(), 0);
    return axes.empty() ? all : axes;
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             int rank) const {
    std::vector<int64_t> moved = AxesOf(rank);
    for (int64_t& axis : moved) axis = LayoutRule::MovedAxis(axis, rank);
    return Equivalent{"", args.With({"axes", moved})};
  }

  // The inputs from `first` on are those that Describe declares.
  ResizeTarget Read(const Shapes& s, int first) const {
    const auto numbers = [&](int i) {
      return s.value(i).Cast(DType::kFloat64).ToVector<double>();
    };
    ResizeTarget target = given;
    if (s.has_input(first)) target.scales = numbers(first);
    if (s.has_input(first + 1)) target.sizes = s.ints(first + 1);
    if (s.has_input(first + 2)) target.roi = numbers(first + 2);
    return target;
  }

  static void SetScale(ResizedAxis& a, double scale) {
    DOPPIO_ENFORCE(scale >= 1e-30 && scale * std::max<int64_t>(a.n, 1) < 1e15,
                   "the scale {} must be positive, and not vast", scale);
    const auto narrow = static_cast<float>(scale);
    a.up = narrow;
    a.has_scale = true;
    // In float32, 10 times 0.7 is 7.
    const bool rounds = narrow != std::floor(narrow) && a.n < (1 << 24);
    a.m = static_cast<int64_t>(rounds ? a.n * narrow : a.n * a.up);
  }

  static void SetSize(ResizedAxis& a, int64_t size) {
    DOPPIO_ENFORCE(size >= 0 && (a.n > 0 || size == 0),
                   "an axis of {} cannot be resized to {}", a.n, size);
    a.m = size;
    if (a.n == 0) return;
    a.up = size;
    a.down = a.n;
  }

  void KeepAspectRatio(std::vector<ResizedAxis>& resized) const {
    if (policy == Policy::kStretch || resized.empty()) return;
    const auto scale = [](const ResizedAxis& a) { return a.up / a.down; };
    const ResizedAxis chosen = policy == Policy::kNotLarger
                                   ? std::ranges::min(resized, {}, scale)
                                   : std::ranges::max(resized, {}, scale);
    for (ResizedAxis& a : resized) {
      a.up = chosen.up;
      a.down = chosen.down;
      const double extent = std::floor(a.n * a.up / a.down + 0.5);
      DOPPIO_ENFORCE(extent < 1e15, "an axis would have {} pixels", extent);
      a.m = static_cast<int64_t>(extent);
    }
  }

  // The axes that change.
  std::vector<ResizedAxis> Plan(const Shape& x,
                                const ResizeTarget& target) const {
    const std::vector<int64_t> chosen = AxesOf(x.rank());
    const size_t count = chosen.size();
    DOPPIO_ENFORCE(target.scales.empty() || target.sizes.empty(),
                   "it has both scales and sizes");
    DOPPIO_ENFORCE(target.scales.size() + target.sizes.size() == count,
                   "there are {} scales or sizes for {} axes",
                   target.scales.size() + target.sizes.size(), count);
    const bool crops = rule.crops() && !target.roi.empty();
    DOPPIO_ENFORCE(!crops || target.roi.size() == 2 * count,
                   "roi must have {} numbers, got {}", 2 * count,
                   target.roi.size());
    std::vector<ResizedAxis> resized;
    for (size_t k = 0; k < count; ++k) {
      ResizedAxis a = {x.Axis(chosen[k]), x[chosen[k]]};
      DOPPIO_ENFORCE(
          std::ranges::count(resized, a.axis, &ResizedAxis::axis) == 0,
          "axis {} is given twice", a.axis);
      if (target.sizes.empty()) {
        SetScale(a, target.scales[k]);
      } else {
        SetSize(a, target.sizes[k]);
      }
      if (crops) {
        a.start = target.roi[k];
        a.end = target.roi[count + k];
      }
      resized.push_back(a);
    }
    if (!target.sizes.empty()) KeepAspectRatio(resized);
    std::erase_if(resized, std::mem_fn(&ResizedAxis::is_unchanged));
    return resized;
  }
};

Shape ResizedShape(Shape x, const std::vector<ResizedAxis>& axes) {
  for (const ResizedAxis& a : axes) x = x.With(a.axis, 0);
  for (const ResizedAxis& a : axes) x = x.With(a.axis, a.m);
  return x;
}

SparseRows Transposed(const SparseRows& a) {
  SparseRows t = {a.rows(), std::vector<int64_t>(a.columns + 1), a.entries};
  for (const SparseRows::Entry& entry : a.entries) ++t.starts[entry.column + 1];
  std::partial_sum(t.starts.begin(), t.starts.end(), t.starts.begin());
  std::vector<int64_t> next = t.starts;
  for (int64_t i = 0; i < a.rows(); ++i) {
    for (const auto& [column, weight] : a.row(i))
      t.entries[next[column]++] = {i, weight};
  }
  return t;
}

// A product with a matrix along each of some axes.
class AxisProducts {
 public:
  // Axes shrink from the first to the last, and then grow from the last to the
  // first. So nothing in between is larger than both ends, and the last axis,
  // which has no vectors to work on, is done where the tensor is smallest.
  void Plan(const ResizeRule& rule, const std::vector<ResizedAxis>& axes,
            Shape x, bool transposed) {
    for (const ResizedAxis& a : axes) {
      EnforceFitsInMemory(
          CheckedMul(std::max(a.n, a.m), 4 * sizeof(SparseRows::Entry)));
      steps_.push_back(
          {a.axis, transposed ? Transposed(rule.Matrix(a)) : rule.Matrix(a)});
    }
    std::ranges::sort(steps_, {}, [](const Step& step) {
      return step.matrix.rows() < step.matrix.columns
                 ? step.axis
                 : 2 * Shape::kMaxRank - step.axis;
    });
    for (size_t k = 0; k < steps_.size(); ++k) {
      Step& step = steps_[k];
      step.outer = x.First(step.axis).size();
      step.inner = x.From(step.axis + 1).size();
      x = x.With(step.axis, step.matrix.rows());
      if (k + 1 < steps_.size())
        between_[k % 2] = std::max(between_[k % 2], x.size());
    }
  }

  template <class T>
  void Apply(const Context& ctx, const T* x, T* y) const {
    const Scratch<T> even(between_[0]), odd(between_[1]);
    for (size_t k = 0; k < steps_.size(); ++k) {
      const Step& step = steps_[k];
      T* const to = k + 1 == steps_.size() ? y : (k % 2 ? odd : even).data();
      kernels::Resample(ctx, step.matrix, step.outer, step.inner, x, to);
      x = to;
    }
  }

  // Overwrites the slices of the result whose rows have no entries.
  template <class T>
  void FillOutside(T value, Out<T> y) const {
    for (const Step& step : steps_) {
      const int64_t m = step.matrix.rows(),
                    inner = y.shape().From(step.axis + 1).size();
      for (int64_t i = 0; i < m; ++i) {
        if (!step.matrix.row(i).empty()) continue;
        for (int64_t at = i * inner; at < y.size(); at += m * inner)
          std::fill_n(y.data() + at, inner, value);
      }
    }
  }

 private:
  struct Step {
    int axis;
    SparseRows matrix;
    int64_t outer = 0, inner = 0;
  };

  std::vector<Step> steps_;
  int64_t between_[2] = {};
};

struct Resize {
  ResizeArguments resize;
  AxisProducts products;

  void Describe(Schema& s) {
    s.Doc(
         "Resizes along any axes, by the nearest pixel or by linear or cubic "
         "interpolation. The arguments are those of ONNX. PyTorch's "
         "`interpolate` has `half_pixel` or `align_corners`, and for `nearest` "
         "`asymmetric` with `floor`.")
        .Input("X", "", kImages)
        .Output("Y", "", kImages)
        .ChannelsLast(LayoutRule::kSameSpeed, &Resize::WithChannelsLast);
    resize.Describe(s);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    return resize.WithChannelsLast(args, ranks[0]);
  }

  void Prepare(Shapes& s) {
    const auto axes = resize.Plan(s.input(0), resize.Read(s, 1));
    const Shape y = ResizedShape(s.input(0), axes);
    if (axes.empty()) return s.SetOutputView(0, 0, y);
    s.SetOutput(0, y);
    if (s.will_run() && y.size() > 0)
      products.Plan(resize.rule, axes, s.input(0), false);
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, AnyIn /*scales*/, AnyIn /*sizes*/,
           AnyIn /*roi*/, Out<T> y) const {
    products.Apply(ctx, x.data(), y.data());
    if (resize.rule.crops())
      products.FillOutside(static_cast<T>(resize.extrapolation_value), y);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeGradient",
                           {g.output_grad(0), g.input(0), g.input(1),
                            g.input(2), g.input(3)},
                           g.args()));
  }

  // The share of each pixel in an output at this position.
  std::vector<double> Shares(const ResizedAxis& a, double position) const {
    std::vector<double> shares(a.n);
    double total = 0;
    for (int64_t j = -4 * a.n - 4; j < 5 * a.n + 4; ++j) {
      const double weight = resize.rule.Weight(a, position, j);
      shares[std::clamp<int64_t>(j, 0, a.n - 1)] += weight;
      total += weight;
    }
    for (double& share : shares) share /= total;
    return shares;
  }

  void Reference(In<double> x, In<double> scales, In<int64_t> sizes,
                 In<double> roi, Result<double> y) const {
    ResizeTarget target = resize.given;
    const auto read = [](auto input, auto& list) {
      if (input.present())
        list.assign(input.data(), input.data() + input.size());
    };
    read(scales, target.scales);
    read(sizes, target.sizes);
    read(roi, target.roi);
    const std::vector<ResizedAxis> axes = resize.Plan(x.shape(), target);
    y.Resize(ResizedShape(x.shape(), axes));
    for (int64_t e = 0; e < y.size(); ++e) {
      std::vector<SparseRows::Entry> terms = {{0, 1}};
      for (int axis = 0; axis < x.shape().rank(); ++axis) {
        const int64_t i = e / y.shape().From(axis + 1).size() % y.shape()[axis];
        const auto a = std::ranges::find(axes, axis, &ResizedAxis::axis);
        std::vector<double> shares(x.dim(axis));
        if (a == axes.end()) {
          shares[i] = 1;
        } else if (const auto position = resize.rule.Position(*a, i)) {
          shares = Shares(*a, *position);
        }
        for (const auto& [at, weight] : std::exchange(terms, {})) {
          for (int64_t j = 0; j < x.dim(axis); ++j) {
            if (shares[j] != 0)
              terms.push_back({at * x.dim(axis) + j, weight * shares[j]});
          }
        }
      }
      if (terms.empty()) y[e] = resize.extrapolation_value;
      for (const auto& [at, weight] : terms) y[e] += weight * x[at];
    }
  }

  static void AddPaperExamples(Samples& s) {
    const Sample pair = Given({2}, {1, 5}), ramp = Given({4}, {0, 8, 16, 24});
    const Arguments linear = {{"mode", "linear"}};
    const auto in = [&](const char* coordinates) {
      return linear.With({"coordinate_transformation_mode", coordinates});
    };
    s.Add("nearest", {pair, Given({1}, {2.5})})
        .Gives({Given({5}, {1, 1, 1, 5, 5})});
    s.Add("linear", {pair}, linear.With({"sizes", {4}}))
        .Gives({Given({4}, {1, 2, 4, 5})});
    s.Add("corners", {pair}, in("align_corners").With({"sizes", {5}}))
        .Gives({Given({5}, {1, 2, 3, 4, 5})});
    s.Add("asymmetric", {pair}, in("asymmetric").With({"sizes", {4}}))
        .Gives({Given({4}, {1, 3, 5, 5})});
    s.Add("cubic", {Given({4}, {0, 32, 0, 0})},
          {{"mode", "cubic"}, {"sizes", {2}}})
        .Gives({Given({2}, {19, -3})});
    s.Add("antialiased", {ramp},
          linear.With({"sizes", {2}}).With({"antialias", 1}))
        .Gives({Given({2}, {5, 19})});
    s.Add("cropped",
          {pair, Absent(), GivenIntegers({3}), Given({2}, {0.5, 1.5})},
          in("tf_crop_and_resize").With({"extrapolation_value", 9.0}))
        .Gives({Given({3}, {3, 5, 9})});
  }

  void Examples(Samples& s) const {
    AddPaperExamples(s);
    constexpr const char* kCoordinates[] = {
        "half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel",
        "align_corners", "asymmetric",           "tf_half_pixel_for_nn"};
    for (const char* mode : {"nearest", "linear", "cubic"}) {
      const Arguments args = {
          {"mode", mode},
          {"coordinate_transformation_mode", kCoordinates[s.Size(0, 5)]},
          {"antialias", s.Size(0, 1)},
          {"exclude_outside", s.Size(0, 1)}};
      const auto name = [&](const char* kind) {
        return fmt::format("{} {}", mode, kind);
      };
      s.Add(name("images"),
            {Normal({s.Size(0, 2), 2, s.Size(1, 9), s.Size(1, 9)}), Absent(),
             GivenIntegers({s.Size(0, 12), s.Size(1, 12)})},
            args.With({"axes", {2, -1}}));
      s.Add(name("rows"),
            {Normal({s.Size(1, 5), s.Size(0, 90)}), Given({2}, {1.75, 1})},
            args);
      s.Add(name("volume"),
            {Normal({3, 4, s.Size(1, 5)}), Given({3}, {1.5, 0.625, 2})}, args);
      s.Add(name("crop"),
            {Normal({s.Size(1, 6), 5}), Absent(), GivenIntegers({4, 6}),
             Given({4}, {-0.25, 0.875, 0.75, 0.125})},
            args.With({"coordinate_transformation_mode", "tf_crop_and_resize"})
                .With({"extrapolation_value", 2.0}));
    }
    const Sample x = Normal({2, 4});
    s.Add("unchanged", {x}, {{"sizes", {2, 4}}});
    s.Add("within", {Given({1, 2}, {1, 2})},
          {{"sizes", {2, 9}}, {"keep_aspect_ratio_policy", "not_larger"}})
        .Gives({Given({2, 4}, {1, 1, 2, 2, 1, 1, 2, 2})});
    s.Add("one size", {x}, {{"sizes", {2}}}).Fails("1 scales or sizes for 2");
    s.Add("both", {x, Given({2}, {1, 2})}, {{"sizes", {2, 2}}}).Fails("both");
    s.Add("no scale", {x, Given({2}, {1, 0})}).Fails("must be positive");
    s.Add("twice", {x}, {{"sizes", {2, 2}}, {"axes", {1, -1}}}).Fails("twice");
    s.Add("from nothing", {Normal({0})}, {{"sizes", {2}}})
        .Fails("an axis of 0 cannot be resized to 2");
  }
};

struct ResizeGradient {
  ResizeArguments resize;
  AxisProducts products;

  void Describe(Schema& s) {
    s.GradientOf("Resize")
        .Input("dY", "", kImages)
        .Input("X", "", kShapeOnly | kImages)
        .Output("dX", "", kImages)
        .ChannelsLast(LayoutRule::kSameSpeed,
                      &ResizeGradient::WithChannelsLast);
    resize.Describe(s);
  }

  std::optional<Equivalent> WithChannelsLast(const Arguments& args,
                                             std::span<const int> ranks) const {
    return resize.WithChannelsLast(args, ranks[0]);
  }

  void Prepare(Shapes& s) {
    const auto axes = resize.Plan(s.input(1), resize.Read(s, 2));
    s.ExpectInput(0, ResizedShape(s.input(1), axes));
    if (axes.empty()) return s.SetOutputView(0, 0, s.input(1));
    s.SetOutput(0, s.input(1));
    if (s.will_run() && s.input(0).size() > 0)
      products.Plan(resize.rule, axes, s.input(0), true);
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, AnyIn /*x*/, AnyIn /*scales*/,
           AnyIn /*sizes*/, AnyIn /*roi*/, Out<T> dx) const {
    if (dy.size() == 0) std::fill_n(dx.data(), dx.size(), 0);
    products.Apply(ctx, dy.data(), dx.data());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0,
        g.Op("Resize", {g.output_grad(0), g.input(2), g.input(3), g.input(4)},
             g.args().Without("extrapolation_value")));
  }
};

}  // namespace

void RegisterResize(Registry& r) {
  r.AddReal<Resize>("Resize");
  r.AddReal<ResizeGradient>("ResizeGradient");
}

}  // namespace doppio::vision
