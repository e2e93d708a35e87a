// Padding.

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// `pads` has those before each axis, and then those after each. A null `value`
// is 0.
RankedValue PadEachAxis(RankedValue x, RankedValue pads, std::string_view mode,
                        RankedValue value) {
  Arguments args = {{"mode", mode}};
  if (pads->is_constant()) {
    if (IntsOf(pads) == Ints(2 * x->rank, 0)) return x;
    args.Set({"pads", IntsOf(pads)});
    pads = nullptr;
  }
  if (mode != "constant") value = nullptr;
  // The argument is a float64, which does not hold every int64.
  if (value && value->is_constant() &&
      (IsFloat(x->dtype) || std::abs(FloatsOf(value)[0]) < 0x1p53)) {
    args.Set({"value", FloatsOf(value)[0]});
    value = nullptr;
  }
  return Op("Pad", {x, pads, value}, args);
}

RankedValue PadAxes(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const std::string mode =
      n.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  RankedValue pads = n.List("pads", 1);
  DOPPIO_ENFORCE(pads, "it needs pads");
  RankedValue value =
      n.Optional(2) ? n.Input(2) : Scalar(x, n.Float("value", 0));
  if (value->size == 0) value = nullptr;
  DOPPIO_ENFORCE(!value || value->size <= 1,
                 "the constant must be one number, got {}", value->size);
  const RankedValue axes = n.List("axes", 3);
  const int64_t count = axes ? axes->size : x->rank;
  DOPPIO_ENFORCE(pads->size < 0 || count < 0 || pads->size == 2 * count,
                 "there are {} pads for {} axes", pads->size, count);
  if (axes) {
    if (axes->is_constant()) Axes(IntsOf(axes), x->rank);
    const RankedValue halves = Reshape(pads, {Vector(x, {2}), Extent(axes, 0)});
    const auto spread = [&](int64_t half) {
      return ForEachAxis(axes, x->rank, Squeeze(Element(halves, half), {0}),
                         Scalar(pads, 0));
    };
    pads = Concat({spread(0), spread(1)}, 0);
  }
  return PadEachAxis(x, pads, mode, value);
}

// An odd element is added or cut at the end.
RankedValue CenterCropPad(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 1);
  EnforceRank(n.Input(1), 1, 1);
  const RankedValue wanted = Cast(n.Input(1), DType::kInt64);
  const Ints axes = Axes(n.IntList("axes", Count(0, x->rank)), x->rank);
  DOPPIO_ENFORCE(wanted->size < 0 || wanted->size == std::ssize(axes),
                 "there are {} extents for {} axes", wanted->size, axes.size());
  const RankedValue growth = ForEachAxis(
      Vector(x, axes), x->rank,
      Elementwise("Sub", {Reshape(wanted, {Vector(x, {std::ssize(axes)})}),
                          Extents(x, axes)}),
      Scalar(wanted, 0));
  return PadEachAxis(x,
                     Concat({Formula("n -> n / 2", {growth}),
                             Formula("n -> n - n / 2", {growth})},
                            0),
                     "constant", nullptr);
}

}  // namespace

RankedValue Pad(RankedValue x, int64_t axis, RankedValue before,
                RankedValue after, std::string_view mode, RankedValue value) {
  const auto zeros = [&](int64_t count) { return Vector(x, Ints(count, 0)); };
  return PadEachAxis(x,
                     Concat({zeros(axis), before, zeros(x->rank - 1), after,
                             zeros(x->rank - 1 - axis)},
                            0),
                     mode, value);
}

void AddPad(Translations& table) {
  table.Add("CenterCropPad", CenterCropPad);
  table.Add("Pad", PadAxes);
}

}  // namespace doppio::onnx
