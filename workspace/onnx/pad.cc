// Padding.

#include <algorithm>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

RankedValue Pad(RankedValue x, int64_t axis, RankedValue before,
                RankedValue after, std::string_view mode, RankedValue value) {
  const auto is_zero = [](RankedValue n) {
    return n->is_constant() && IntsOf(n) == Ints{0};
  };
  if (is_zero(before) && is_zero(after)) return x;
  const RankedValue n = Extent(x, axis);
  const RankedValue i = Range(Formula("before -> -before", {before}),
                              Elementwise("Add", {n, after}));
  if (mode == "wrap") {
    const RankedValue kept =
        Range(Formula("before -> max(-before, 0)", {before}),
              Formula("n, after -> n + min(after, 0)", {n, after}));
    const RankedValue places = Formula(
        "i, before, n -> k = i + min(before, 0); j = k - k / max(n, 1) * n; "
        "j < 0 ? j + n : j",
        {i, before, Extent(kept, 0)});
    return Gather(x, Gather(kept, places, 0), axis);
  }
  const std::string_view source =
      mode == "reflect" ? "i, n -> period = max(2 * n - 2, 1); "
                          "j = abs(i - i / period * period); min(j, period - j)"
                        : "i, n -> max(min(i, n - 1), 0)";
  const RankedValue y = Gather(x, Formula(source, {i, n}), axis);
  if (mode != "constant") return y;
  return Where(Along(Holds("i, n -> i >= 0 && i < n", {i, n}), axis, x->rank),
               y, value);
}

namespace {

RankedValue PadAxes(SourceNode& n) {
  RankedValue x = n.Input(0);
  const std::string mode =
      n.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  const RankedValue pads = n.List("pads", 1);
  DOPPIO_ENFORCE(pads, "it needs pads");
  RankedValue value =
      n.Optional(2) ? n.Input(2) : Scalar(x, n.Float("value", 0));
  value = Squeeze(value, Count(0, value->rank));
  const Ints axes =
      n.Optional(3) ? Axes(IntsOf(n.Known(3)), x->rank) : Count(0, x->rank);
  const int64_t count = std::ssize(axes);
  DOPPIO_ENFORCE(pads->size < 0 || pads->size == 2 * count,
                 "there are {} pads for {} axes", pads->size, count);
  // PadImage is faster, but mirrors only as far as the image reaches.
  if (x->rank == 4 && IsFloat(x->dtype) && axes == Count(0, 4) &&
      pads->is_constant() && value->is_constant() &&
      (mode == "constant" || mode == "edge")) {
    const Ints p = IntsOf(pads);
    if (std::ranges::min(p) >= 0 && (p[0] | p[1] | p[4] | p[5]) == 0) {
      return Op("PadImage", {x},
                {{"pads", {p[2], p[3], p[6], p[7]}},
                 {"mode", mode},
                 {"value", FloatsOf(value)[0]}});
    }
  }
  for (int64_t i = 0; i < count; ++i)
    x = Pad(x, axes[i], Element(pads, i), Element(pads, count + i), mode,
            value);
  return x;
}

}  // namespace

void AddPad(Translations& table) { table.Add("Pad", PadAxes); }

}  // namespace doppio::onnx
