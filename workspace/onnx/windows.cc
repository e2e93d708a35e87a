// Convolution and pooling.

#include "doppio/workspace/onnx/windows.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace doppio::onnx {
namespace {

struct Window {
  // The input `weights` may give the kernel's extents in place of the
  // attribute.
  explicit Window(SourceNode& n, std::optional<size_t> weights = {})
      : axes(n.Input(0)->rank - 2) {
    EnforceRank(n.Input(0), 3, 5);
    strides = WindowList(n, "strides", axes, 1);
    dilations = WindowList(n, "dilations", axes, 1);
    pads = WindowList(n, "pads", 2 * axes, 0);
    auto_pad =
        n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    DOPPIO_ENFORCE(auto_pad == "NOTSET" || pads == Ints(2 * axes, 0),
                   "it has both pads and auto_pad");
    if (n.Has("kernel_shape")) kernels = WindowList(n, "kernel_shape", axes, 1);
    if (!weights) return;
    const RankedValue w = n.Input(*weights);
    EnforceRank(w, axes + 2, axes + 2);
    if (!kernels.empty() || (!w->tensor && !is_same())) return;
    const Ints extents = n.KnownExtents(*weights);
    kernels.assign(extents.begin() + 2, extents.end());
    if (std::ranges::count(kernels, kOpen) > 0) kernels.clear();
  }

  bool is_dilated() const { return dilations != Ints(axes, 1); }
  bool is_same() const { return auto_pad.starts_with("SAME"); }

  // The extent that the kernel covers.
  int64_t Reach(int i) const {
    DOPPIO_ENFORCE(!kernels.empty(),
                   "the attribute \"kernel_shape\" is missing");
    return CheckedAdd(CheckedMul(kernels[i] - 1, dilations[i]), 1);
  }

  // Where strides skip pixels, ONNX's formula for SAME gives negative padding,
  // and implementations disagree on what that means.
  void EnforceSameSkipsAtMost(int64_t pixels) const {
    for (int i = 0; is_same() && !kernels.empty() && i < axes; ++i) {
      DOPPIO_ENFORCE(
          strides[i] - Reach(i) <= pixels,
          "{} is ambiguous with a stride of {} and a kernel of {}; give pads",
          auto_pad, strides[i], Reach(i));
    }
  }

  // The part of a total padding that goes before an axis.
  RankedValue Before(RankedValue total) const {
    return Formula(auto_pad == "SAME_UPPER"
                       ? "total -> max(total, 0) / 2"
                       : "total -> (max(total, 0) + 1) / 2",
                   {total});
  }

  // All the padding that SAME gives an axis of x.
  RankedValue SamePadding(RankedValue x, int i) const {
    const RankedValue stride = Vector(x, {strides[i]});
    return Formula(
        "n, stride, reach -> max((n - 1) / stride * stride + reach - n, 0)",
        {strides[i] == 1 ? stride : Extent(x, i + 2), stride,
         Vector(x, {Reach(i)})});
  }

  // Turns SAME into pads. With strides they depend on the image's extents, so
  // then the image itself is padded.
  RankedValue PadSame(RankedValue x, double value) {
    for (int i = 0; is_same() && i < axes; ++i) {
      const RankedValue total = SamePadding(x, i);
      const RankedValue before = Before(total),
                        after = Elementwise("Sub", {total, before});
      if (total->is_constant()) {
        pads[i] = IntsOf(before)[0];
        pads[axes + i] = IntsOf(after)[0];
      } else {
        x = Pad(x, i + 2, before, after, "constant", Scalar(x, value));
      }
    }
    return x;
  }

  Arguments ToArguments() const {
    Arguments args;
    if (!kernels.empty()) args.Set({"kernels", kernels});
    if (strides != Ints(axes, 1)) args.Set({"strides", strides});
    if (is_dilated()) args.Set({"dilations", dilations});
    if (pads != Ints(2 * axes, 0)) args.Set({"pads", pads});
    return args;
  }

  int axes;
  Ints kernels, strides, dilations, pads;
  std::string auto_pad;
};

Arguments WithGroup(SourceNode& n, const Arguments& args) {
  return n.Int("group", 1) == 1 ? args : args.With({"group", n.Int("group")});
}

RankedValue ConvTranspose(SourceNode& n) {
  Window window(n, 1);
  const RankedValue x = n.Input(0), bias = n.Optional(2);
  Ints wanted = n.IntList("output_shape");
  if (std::ssize(wanted) == x->rank)
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (wanted.empty()) window.EnforceSameSkipsAtMost(0);
  if (!wanted.empty()) window.pads.assign(window.pads.size(), 0);
  Arguments args = WithGroup(n, window.ToArguments());
  if (n.Has("output_padding")) args.Set({"adjs", n.IntList("output_padding")});
  if (wanted.empty() && !window.is_same())
    return Op("ConvTranspose", {x, n.Input(1), bias}, args);

  DOPPIO_ENFORCE(wanted.empty() || std::ssize(wanted) == window.axes,
                 "output_shape must be {} numbers", window.axes);
  RankedValue y = Op("ConvTranspose", {x, n.Input(1)}, args);
  for (int i = 0; i < window.axes; ++i) {
    const RankedValue extent =
        wanted.empty()
            ? Product(x, {Extent(x, i + 2), Vector(x, {window.strides[i]})})
            : Vector(x, {wanted[i]});
    const RankedValue excess = Elementwise("Sub", {Extent(y, i + 2), extent});
    const RankedValue cut = window.Before(excess);
    y = Pad(y, i + 2, Formula("cut -> -cut", {cut}),
            Elementwise("Sub", {cut, excess}), "constant", Scalar(y, 0));
  }
  return bias ? Elementwise("Add", {y, Along(bias, 1, y->rank)}) : y;
}

// Rounding up is more padding at the end, but never so much that a window would
// start in it.
Ints RoundedUpPads(SourceNode& n, const Window& window) {
  Ints pads = window.pads;
  if (!n.Int("ceil_mode", 0) || window.auto_pad != "NOTSET") return pads;
  for (int i = 0; i < window.axes; ++i) {
    int64_t& end = pads[window.axes + i];
    end = std::min(end + window.strides[i], window.Reach(i)) - 1;
  }
  return pads;
}

// Doppio's pooling has no dilation. So this gathers the taps of each window and
// reduces them, one axis at a time.
RankedValue ReduceTaps(const char* type, RankedValue x, const Window& window,
                       double padding) {
  for (int i = 0; i < window.axes; ++i) {
    x = Pad(x, i + 2, Vector(x, {window.pads[i]}),
            Vector(x, {window.pads[window.axes + i]}), "constant",
            Scalar(x, padding));
    const RankedValue reach = Vector(x, {window.Reach(i)}),
                      zero = Vector(x, {0});
    const RankedValue starts = Range(
        zero, Formula("n, reach -> n - reach + 1", {Extent(x, i + 2), reach}),
        Vector(x, {window.strides[i]}));
    const RankedValue taps = Elementwise(
        "Add", {Along(starts, 0, 2),
                Range(zero, reach, Vector(x, {window.dilations[i]}))});
    x = Reduce(type, Gather(x, taps, i + 2), {i + 3}, false);
  }
  return x;
}

// The mean of what each window sees of x, without the pads.
RankedValue Average(RankedValue x, const Window& window) {
  if (!window.is_dilated()) return Op("AveragePool", {x}, window.ToArguments());
  const RankedValue ones = Op("FillLike", {x}, {{"value", 1}});
  return Elementwise("Div", {ReduceTaps("ReduceSum", x, window, 0),
                             ReduceTaps("ReduceSum", ones, window, 0)});
}

// [windows, taps] along one axis of x, which is pooled to y. A tap in the
// padding is replaced by the window's nearest one in the image.
RankedValue TapsInside(const Window& window, RankedValue x, RankedValue y,
                       int i) {
  const RankedValue before = window.is_same()
                                 ? window.Before(window.SamePadding(x, i))
                                 : Vector(x, {window.pads[i]});
  return Formula(
      "o, t, n, stride, d, before -> start = o * stride - before; "
      "inside = min(max(t, (d - 1 - start) / d), (n - 1 - start) / d); "
      "max(min(start + inside * d, n - 1), 0)",
      {Along(Indices(Extent(y, i + 2)), 0, 2),
       Indices(Vector(x, {window.kernels[i]})), Extent(x, i + 2),
       Vector(x, {window.strides[i]}), Vector(x, {window.dilations[i]}),
       before});
}

// Where in all of x the first maximum of each window lies.
RankedValue PlacesOfMaxima(const Window& window, RankedValue x, RankedValue y,
                           bool column_major) {
  RankedValues places, extents;
  for (int i = 0; i < window.axes; ++i) {
    places.push_back(TapsInside(window, x, y, i));
    extents.push_back(Extent(x, i + 2));
  }
  RankedValue taps = JoinTaps(places, StepsOf(extents));
  const RankedValue planes = Product(x, {Extent(x, 0), Extent(x, 1)}),
                    area = Product(x, extents);
  const RankedValue best =
      Op("ArgMax", {Gather(Reshape(x, {planes, area}), taps, 1)},
         {{"keepdims", 0}}, {DType::kInt64, 2});
  if (column_major) {
    RankedValues steps = StepsOf({extents.rbegin(), extents.rend()});
    std::ranges::reverse(steps);
    taps = JoinTaps(places, steps);
  }
  const RankedValue chosen =
      Gather(Reshape(taps, {Vector(x, {-1})}),
             Formula("best, o, taps -> o * taps + best",
                     {best, Indices(Extent(taps, 0)), Extent(taps, 1)}),
             0);
  const RankedValue flat =
      Formula("place, plane, area -> plane * area + place",
              {chosen, Along(Indices(planes), 0, 2), area});
  return Op("ResizeLike", {flat, y}, {}, {DType::kInt64, y->rank});
}

RankedValues MaxPool(SourceNode& n) {
  const Window given(n);
  given.EnforceSameSkipsAtMost(1);
  const bool column_major = n.Int("storage_order", 0);
  const DType dtype = n.Input(0)->dtype;
  const RankedValue x =
      Cast(n.Input(0), IsFloat(dtype) ? dtype : DType::kFloat32);
  Window window = given;
  const RankedValue padded = window.PadSame(x, -INFINITY);
  window.pads = RoundedUpPads(n, window);
  const RankedValue y = window.is_dilated()
                            ? ReduceTaps("ReduceMax", padded, window, -INFINITY)
                            : Op("MaxPool", {padded}, window.ToArguments());
  if (!n.Wants(1)) return {Cast(y, dtype)};
  DOPPIO_ENFORCE(n.Has("kernel_shape"),
                 "the attribute \"kernel_shape\" is missing");
  return {Cast(y, dtype), PlacesOfMaxima(given, x, y, column_major)};
}

RankedValue MaxUnpool(SourceNode& n) {
  const Window window(n);
  const RankedValue x = n.Input(0), places = n.Input(1);
  EnforceRank(places, x->rank, x->rank);
  RankedValues extents = {Extents(x, {0, 1})};
  for (int i = 0; i < window.axes; ++i) {
    const int64_t last =
        window.Reach(i) - window.pads[i] - window.pads[window.axes + i];
    extents.push_back(Formula(
        "n, stride, last -> (n - 1) * stride + last",
        {Extent(x, i + 2), Vector(x, {window.strides[i]}), Vector(x, {last})}));
  }
  // A MaxPool's indices count through its own input, which has output_shape.
  // ONNX's reference counts through the shape that the attributes give.
  const RankedValue wanted = n.Optional(2);
  DOPPIO_ENFORCE(!wanted || places->node >= 0,
                 "output_shape is ambiguous unless the model computes the "
                 "indices");
  if (wanted) EnforceRank(wanted, 1, 1);
  const RankedValue shape = wanted ? wanted : Concat(extents, 0);
  const RankedValue zeros =
      Op("Fill", {shape}, {{"dtype", x->dtype}}, {x->dtype, x->rank});
  const RankedValue flat = Op("ScatterAssign", {Flat(zeros), places, x});
  return Op("ResizeLike", {flat, zeros}, {}, *zeros);
}

// The p-norms, given what sums the elements of each window.
RankedValue Norms(SourceNode& n, RankedValue x,
                  const std::function<RankedValue(RankedValue)>& sum) {
  const int64_t p = n.Int("p", 2);
  DOPPIO_ENFORCE(p > 0, "p must be positive, got {}", p);
  const RankedValue powers =
      Formula(fmt::format("x -> pow(abs(x), {})", p), {x});
  // The root's slope is infinite at 0, where a norm's gradient is taken as 0.
  return Formula(fmt::format("x -> x == 0 ? 0 : pow(x, {})", 1.0 / p),
                 {sum(powers)});
}

RankedValue LpPool(SourceNode& n) {
  Window window(n);
  window.EnforceSameSkipsAtMost(1);
  const RankedValue x = window.PadSame(n.Input(0), 0);
  window.pads = RoundedUpPads(n, window);
  return Norms(n, x, [&](RankedValue powers) {
    return ReduceTaps("ReduceSum", powers, window, 0);
  });
}

RankedValue GlobalLpPool(SourceNode& n) {
  EnforceRank(n.Input(0), 3);
  return Norms(n, n.Input(0), [](RankedValue powers) {
    return Reduce("ReduceSum", powers, Count(2, powers->rank), true);
  });
}

}  // namespace

RankedValue Convolved(SourceNode& n, RankedValue x, RankedValue w,
                      size_t weights, RankedValue bias) {
  Window window(n, weights);
  x = window.PadSame(x, 0);
  return Op("Conv", {x, w, bias}, WithGroup(n, window.ToArguments()));
}

RankedValue AveragePooled(SourceNode& n, RankedValue images) {
  Window window(n);
  window.EnforceSameSkipsAtMost(1);
  const bool counts_pads = n.Int("count_include_pad", 0);
  RankedValue x = window.PadSame(images, 0);
  const Ints pads = RoundedUpPads(n, window);
  if (counts_pads && pads == window.pads && !window.is_dilated())
    return Op("AveragePool", {x},
              window.ToArguments().With({"count_include_pad", 1}));
  const Ints given = std::exchange(window.pads, pads);
  // The pads that are given count, but not those that round up.
  for (int i = 0; counts_pads && i < window.axes; ++i) {
    const int end = window.axes + i;
    x = Pad(x, i + 2, Vector(x, {given[i]}), Vector(x, {given[end]}),
            "constant", Scalar(x, 0));
    window.pads[i] = 0;
    window.pads[end] -= given[end];
  }
  const RankedValue y = Average(x, window);
  if (counts_pads || x == images) return y;
  // The zeros that SAME put into x must not count.
  const RankedValue inside =
      window.PadSame(Op("FillLike", {images}, {{"value", 1}}), 0);
  return Elementwise("Div", {y, Average(inside, window)});
}

Ints WindowList(SourceNode& n, const char* name, int64_t count, int64_t least) {
  const Ints values = n.IntList(name, Ints(count, least));
  DOPPIO_ENFORCE(
      std::ssize(values) == count && std::ranges::min(values) >= least &&
          std::ranges::max(values) <= INT32_MAX,
      "{} must be {} numbers from {} to 2^31 - 1", name, count, least);
  return values;
}

RankedValue JoinTaps(const RankedValues& places, const RankedValues& steps) {
  RankedValue all = Elementwise("Mul", {places[0], steps[0]});
  for (size_t i = 1; i < places.size(); ++i) {
    const auto joined = [&](int axis) {
      return Product(all, {Extent(all, axis), Extent(places[i], axis)});
    };
    all = Reshape(Formula("all, place, step -> all + place * step",
                          {ExpandDims(all, {1, 3}),
                           ExpandDims(places[i], {0, 2}), steps[i]}),
                  {joined(0), joined(1)});
  }
  return all;
}

RankedValues StepsOf(const RankedValues& extents) {
  RankedValues steps;
  for (auto next = extents.begin(); next != extents.end();)
    steps.push_back(Product(extents[0], RankedValues(++next, extents.end())));
  return steps;
}

void AddWindows(Translations& table) {
  table.Add("AveragePool",
            [](SourceNode& n) { return AveragePooled(n, n.Input(0)); });
  table.Add("Conv", [](SourceNode& n) {
    return Convolved(n, n.Input(0), n.Input(1), 1, n.Optional(2));
  });
  table.Add("ConvTranspose", ConvTranspose);
  table.Add("GlobalLpPool", GlobalLpPool);
  table.Add("LpPool", LpPool);
  table.Add("MaxPool", MaxPool);
  table.Add("MaxUnpool", MaxUnpool);
  for (const std::string type : {"AveragePool", "MaxPool"}) {
    table.Add("Global" + type, [type](SourceNode& n) {
      return Op(type, {n.Input(0)}, {{"global_pooling", 1}});
    });
  }
}

}  // namespace doppio::onnx
