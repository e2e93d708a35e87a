// Pad, and its adjoint.

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/shape/plain.h"

namespace doppio::shape {
namespace {

enum class PadMode { kConstant, kEdge, kReflect, kWrap };

struct PaddedAxis {
  // The place in X that place i of Y repeats. Not for kConstant.
  int64_t Source(int64_t i, PadMode mode) const {
    const int64_t at = i - before;
    if (at >= 0 && at < extent) return at;
    if (mode == PadMode::kEdge) return at < 0 ? 0 : extent - 1;
    if (mode == PadMode::kWrap)
      return first + ((at - first) % kept + kept) % kept;
    const int64_t period = std::max<int64_t>(2 * extent - 2, 1);
    const int64_t phase = std::abs(at) % period;
    return std::min(phase, period - phase);
  }

  int64_t extent, padded, before;
  int64_t first, kept;  // The places of X that are not cut.
};

struct Border {
  Ints pads;
  PadMode mode = PadMode::kConstant;
  // Whether X has its channels last, while the pads have them second.
  bool channels_last = false;
  // For kConstant: the copy of what is not cut.
  kernels::CopyPlan interior;
  // For the others: the axes up to the last that is padded, and the number of
  // elements in the rest.
  std::vector<PaddedAxis> axes;
  int64_t width = 1;

  void DescribeBorder(Schema& s) {
    s.Input("pads", "In place of the argument.", kOptional | kValue)
        .Arg("pads", &pads,
             "How many elements to add at the start of each axis, and then at "
             "the end of each. A negative number cuts.")
        .Arg("mode", &mode, {"constant", "edge", "reflect", "wrap"},
             "New elements are a constant, repeat the outermost ones, mirror "
             "all of X about those, or repeat what is not cut. They may reach "
             "any distance.")
        .OnDevice();
  }

  // X is that input, and the pads are the next. Returns the shape of Y.
  Shape Plan(Shapes& s, int input) {
    const Shape& x = s.input(input);
    if (s.has_input(input + 1)) {
      DOPPIO_ENFORCE(pads.empty(),
                     "give pads either as an argument or as an input");
      pads = s.ints(input + 1);
    }
    DOPPIO_ENFORCE(std::ssize(pads) == 2 * x.rank(), "{} needs {} pads, got {}",
                   x, 2 * x.rank(), pads.size());
    if (channels_last) {
      for (const auto half : {pads.begin(), pads.begin() + x.rank()})
        std::rotate(half + 1, half + 2, half + x.rank());
    }
    Shape y;
    for (int k = 0; k < x.rank(); ++k) {
      const int64_t before = pads[k], after = pads[x.rank() + k];
      constexpr int64_t kFarthest = int64_t{1} << 60;
      DOPPIO_ENFORCE(std::min(before, after) > -kFarthest &&
                         std::max(before, after) < kFarthest,
                     "the pads {} and {} are too large", before, after);
      const int64_t padded = CheckedAdd(x[k], before + after);
      DOPPIO_ENFORCE(padded >= 0, "the pads leave {} on axis {} of {}", padded,
                     k, x);
      const int64_t first = std::max<int64_t>(-before, 0);
      const int64_t kept = x[k] + std::min<int64_t>(after, 0) - first;
      axes.push_back({x[k], padded, before, first, std::max<int64_t>(kept, 0)});
      y = y.Append(padded);
    }
    if (mode == PadMode::kConstant) {
      PlanInterior(s.dtype(0), x, y);
    } else {
      s.StayOnHost();
      if (y.size() > 0) PlanRepeats(x);
    }
    return y;
  }

  void PlanInterior(DType type, const Shape& x, const Shape& y) {
    if (std::ranges::count(axes, 0, &PaddedAxis::kept) > 0) return;
    const Ints from = kernels::StridesOf(x), to = kernels::StridesOf(y);
    std::vector<kernels::CopyAxis> loops;
    int64_t from_offset = 0, to_offset = 0;
    for (int k = 0; k < x.rank(); ++k) {
      loops.push_back({axes[k].kept, from[k], to[k]});
      from_offset += axes[k].first * from[k];
      to_offset += (axes[k].first + axes[k].before) * to[k];
    }
    interior = {type, loops, from_offset, to_offset};
  }

  void PlanRepeats(const Shape& x) {
    for (int k = 0; k < x.rank(); ++k) {
      DOPPIO_ENFORCE((mode == PadMode::kWrap ? axes[k].kept : x[k]) > 0,
                     "axis {} of {} has nothing left to repeat", k, x);
    }
    while (!axes.empty() && axes.back().before == 0 &&
           axes.back().padded == axes.back().extent) {
      width *= axes.back().extent;
      axes.pop_back();
    }
  }

  bool ChangesNothing() const {
    return std::ranges::count(pads, 0) == std::ssize(pads);
  }

  // The size of a row of Y, which runs along the last padded axis.
  int64_t RowSize() const { return axes.back().padded * width; }

  // Calls visit(from, to, count) for each run of elements of X in that row.
  template <class Visit>
  void ForEachRun(int64_t row, const Visit& visit) const {
    const PaddedAxis& last = axes.back();
    int64_t from = 0, stride = last.extent * width, rest = row;
    for (auto axis = axes.rbegin() + 1; axis != axes.rend(); ++axis) {
      from += axis->Source(rest % axis->padded, mode) * stride;
      rest /= axis->padded;
      stride *= axis->extent;
    }
    for (int64_t i = 0; i < last.padded;) {
      const int64_t count =
          last.kept > 0 && i == last.first + last.before ? last.kept : 1;
      visit(from + last.Source(i, mode) * width, row * RowSize() + i * width,
            count * width);
      i += count;
    }
  }
};

struct Pad : Border {
  double value = 0;

  void Describe(Schema& s) {
    s.Doc("Adds elements to both ends of each axis, or cuts them off.")
        .Input("X", "", kImages)
        .Output("Y", "", kImages);
    if (channels_last) {
      s.Internal();
    } else {
      s.ChannelsLast(LayoutRule::kSameSpeed, &Pad::WithChannelsLast);
    }
    DescribeBorder(s);
    s.Input("value", "One element of the type of X, in place of the argument.",
            kOptional | kOnHost)
        .Arg("value", &value, "The constant.");
  }

  std::optional<Equivalent> WithChannelsLast(
      const Arguments& args, std::span<const int> /*ranks*/) const {
    return Equivalent{"ChannelsLastPad", args};
  }

  void Prepare(Shapes& s) {
    s.ExpectSize(2, 1);
    s.ExpectDType(2, s.dtype(0));
    const Shape y = Plan(s, 0);
    if (ChangesNothing()) return s.SetOutputView(0, 0, y);
    s.SetOutput(0, y);
  }

  void Run(const Context& ctx, AnyIn x, Indices /*pads*/, AnyIn given,
           AnyOut y) const {
    if (y.size() == 0) return;
    if (mode == PadMode::kConstant) {
      Complex128 element;  // Room for any type.
      CastElements(DType::kFloat64, &value, y.dtype(), &element, 1);
      kernels::Fill(ctx, y.dtype(), given.present() ? given.raw() : &element,
                    y.raw(), y.size());
      if (interior.size > 0) kernels::Copy(ctx, interior, x.raw(), y.raw());
      return;
    }
    const auto copy = [source = static_cast<const char*>(x.raw()),
                       target = static_cast<char*>(y.raw()),
                       bytes = SizeOf(y.dtype())](int64_t from, int64_t to,
                                                  int64_t count) {
      std::memcpy(target + to * bytes, source + from * bytes, count * bytes);
    };
    ParallelFor(ctx, y.size() / RowSize(), 30 + 0.3 * RowSize(),
                [&](int64_t row, int64_t end) {
                  for (; row < end; ++row) ForEachRun(row, copy);
                });
  }

  void Gradient(GradientBuilder& g) const {
    const Value x = g.input(0), dy = g.output_grad(0);
    g.SetInputGrad(
        0, g.Op("PadGradient", {dy, x, g.input(1)}, g.args().Without("value")));
    if (!g.input(2)) return;
    const Value is_constant = g.Op("Pad", {g.Op("FillLike", {x}), g.input(1)},
                                   g.args().With({"value", 1.0}));
    const Value sum = g.Op(
        "SumElements", {g.Formula("c, dy -> c ? dy : 0", {is_constant, dy})});
    g.SetInputGrad(2, g.Op("ResizeLike", {sum, g.input(2)}));
  }

  // For references: moves a place into an axis of n, unless it has a constant.
  int64_t Folded(int64_t at, int64_t n, int64_t before, int64_t after) const {
    const int64_t low = std::max<int64_t>(-before, 0),
                  high = std::min(n, n + after);
    if (mode == PadMode::kEdge || (mode == PadMode::kReflect && n == 1))
      return std::clamp<int64_t>(at, 0, n - 1);
    while (mode == PadMode::kReflect && (at < 0 || at >= n))
      at = at < 0 ? -at : 2 * (n - 1) - at;
    while (mode == PadMode::kWrap && (at < low || at >= high))
      at += at < low ? high - low : low - high;
    return at;
  }

  template <class T>
  void Reference(In<T> x, Indices given, In<T> constant, Result<T> y) const {
    const Ints p = ValuesOr(given, pads);
    const int rank = x.shape().rank();
    Ints dims = Extents(x.shape());
    for (int k = 0; k < rank; ++k) dims[k] += p[k] + p[rank + k];
    y.Resize(Shape(dims));
    for (int64_t i = 0; i < y.size(); ++i) {
      Ints at = Coordinates(i, y.shape());
      bool inside = true;
      for (int k = 0; k < rank; ++k) {
        at[k] = Folded(at[k] - p[k], x.dim(k), p[k], p[rank + k]);
        inside &= at[k] >= 0 && at[k] < x.dim(k);
      }
      y[i] = inside               ? x[Position(at, x.shape())]
             : constant.present() ? constant[0]
                                  : static_cast<T>(value);
    }
  }

  void Examples(Samples& s) const {
    const Sample row = Given({3}, {1, 0, 0});
    const std::pair<const char*, std::vector<double>> on_paper[] = {
        {"constant", {0, 0, 1, 0, 0, 0, 0}},
        {"edge", {1, 1, 1, 0, 0, 0, 0}},
        {"reflect", {0, 0, 1, 0, 0, 0, 1}},
        {"wrap", {0, 0, 1, 0, 0, 1, 0}}};
    const int64_t m = s.Size(0, 2), n = s.Size(1, 4), width = s.Size(0, 5);
    const int64_t before = s.Size(0, 9) - 1, after = s.Size(0, 9) - 1;
    for (const auto& [name, result] : on_paper) {
      s.Add(fmt::format("{}, on paper", name), {row},
            {{"mode", name}, {"pads", {2, 2}}})
          .Gives({Given({7}, result)});
      s.Add(name, {Normal({m, n, n + 2, width})},
            {{"mode", name},
             {"pads", {0, 2, before, 0, 0, 1, after, 0}},
             {"value", 1.0}});
    }
    s.Add("inputs", {Normal({m, n + 2}), GivenIntegers({1, before, 0, after}),
                     Normal({})});
    s.Add("all cut", {row}, {{"pads", {-4, 3}}}).Gives({Given({2}, {0, 0})});
    s.Add("mirror of what is cut", {row},
          {{"pads", {-3, 2}}, {"mode", "reflect"}})
        .Gives({Given({2}, {0, 1})});
    s.Add("scalar", {Normal({})});
    s.Add("too few", {row}, {{"pads", {1}}}).Fails("needs 2 pads");
    s.Add("deep cut", {row}, {{"pads", {-2, -2}}}).Fails("leave -1");
    s.Add("no edge", {Normal({0})}, {{"pads", {1, 0}}, {"mode", "edge"}})
        .Fails("nothing left to repeat");
  }
};

struct PadGradient : Border {
  void Describe(Schema& s) {
    s.GradientOf("Pad").Input("dY").Input("X", "", kShapeOnly).Output("dX");
    DescribeBorder(s);
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(0, Plan(s, 1));
    if (ChangesNothing()) return s.SetOutputView(0, 0, s.input(1));
    interior = interior.Reversed();
    s.SetOutput(0, s.input(1));
  }

  // Of elements that are `parts` real numbers each. The sums are in float64,
  // since one element may be repeated very often.
  template <class Real>
  void AddRepeats(const Real* dy, int64_t dy_size, int64_t parts, Real* dx,
                  int64_t dx_size) const {
    const Scratch<double> sums(dx_size * parts);
    std::fill_n(sums.data(), dx_size * parts, 0);
    for (int64_t row = 0; row < dy_size / RowSize(); ++row) {
      ForEachRun(row, [&](int64_t from, int64_t to, int64_t count) {
        for (int64_t j = 0; j < count * parts; ++j)
          sums[from * parts + j] += dy[to * parts + j];
      });
    }
    std::copy_n(sums.data(), dx_size * parts, dx);
  }

  template <class T>
  void Run(const Context& ctx, In<T> dy, AnyIn /*x*/, Indices /*pads*/,
           Out<T> dx) const {
    if (mode != PadMode::kConstant && dy.size() > 0) {
      return AddRepeats(static_cast<const RealOf<T>*>(dy.raw()), dy.size(),
                        kIsComplex<T> ? 2 : 1,
                        static_cast<RealOf<T>*>(dx.raw()), dx.size());
    }
    const T zero = {};
    kernels::Fill(ctx, dx.dtype(), &zero, dx.raw(), dx.size());
    if (interior.size > 0) kernels::Copy(ctx, interior, dy.raw(), dx.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("Pad", {g.output_grad(0), g.input(2)}, g.args()));
  }
};

}  // namespace

void RegisterPad(Registry& r) {
  r.Add<Pad>("Pad");
  r.Add<Pad>("ChannelsLastPad", {{.channels_last = true}});
  r.AddRealAndComplex<PadGradient>("PadGradient");
}

}  // namespace doppio::shape
