// Operators that choose elements by their places.

#include <algorithm>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue SliceAxis(RankedValue x, int64_t axis, RankedValue start,
                      RankedValue end, RankedValue step) {
  const bool contiguous = step->is_constant() && IntsOf(step) == Ints{1};
  if (contiguous && start->is_constant() && end->is_constant()) {
    const int64_t first = IntsOf(start)[0];
    if (first >= 0 && IntsOf(end)[0] >= first)
      return Slice(x, axis, start, end);
  }
  const RankedValue n = Extent(x, axis);
  const RankedValue first =
      Formula("i, n, step -> min(max(i < 0 ? i + n : i, 0), n - (step < 0))",
              {start, n, step});
  const RankedValue last = Formula(
      "i, n, step -> min(max(i < 0 ? i + n : i, -(step < 0)), n - (step < 0))",
      {end, n, step});
  if (contiguous)
    return Slice(x, axis, first, Elementwise("Max", {first, last}));
  return Gather(x, Range(first, last, step), axis);
}

RankedValue SliceAxes(SourceNode& n) {
  RankedValue x = n.Input(0);
  const RankedValue starts = n.List("starts", 1), ends = n.List("ends", 2),
                    steps = n.List("steps", 4);
  DOPPIO_ENFORCE(starts && ends, "it needs starts and ends");
  Ints axes = n.KnownList("axes", 3);
  if (axes.empty())
    axes = Count(0, starts->size >= 0 ? starts->size : n.Length(1));
  axes = Axes(axes, x->rank);
  for (const RankedValue list : {starts, ends, steps}) {
    DOPPIO_ENFORCE(!list || list->size < 0 || list->size == std::ssize(axes),
                   "a list has {} numbers for {} axes", list->size,
                   axes.size());
  }
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    x = SliceAxis(x, axes[i], Element(starts, i), Element(ends, i),
                  steps ? Element(steps, i) : Vector(x, {1}));
  }
  return x;
}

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

RankedValues ElementIndices(SourceNode& n) {
  const int rank = n.Input(0)->rank;
  EnforceRank(n.Input(1), rank, rank);
  return IndicesAlong(n.Input(1), Axis(n.Int("axis", 0), rank));
}

// The last axis of the second input holds an index for each axis of the first.
RankedValues TupleIndices(SourceNode& n, int64_t batch_axes) {
  const RankedValue tuples = n.Input(1);
  EnforceRank(tuples, 1);
  const int last = tuples->rank - 1;
  DOPPIO_ENFORCE(batch_axes >= 0 && batch_axes <= last,
                 "batch_dims must be 0 to {}, got {}", last, batch_axes);
  const Ints* declared = n.DeclaredExtents(1);
  const int64_t length = tuples->tensor ? tuples->tensor->shape()[last]
                         : declared && !declared->empty() ? declared->back()
                                                          : -1;
  DOPPIO_ENFORCE(
      length > 0 && length <= n.Input(0)->rank,
      "the last extent of the indices must be declared, and from 1 to {}",
      n.Input(0)->rank);
  RankedValues indices;
  for (int k = 0; k < batch_axes; ++k)
    indices.push_back(Along(Indices(Extent(tuples, k)), k, last));
  const RankedValues columns = n.graph().Emit(
      "Split", {tuples}, {{"axis", last}},
      std::vector<RankedType>(length, {tuples->dtype, tuples->rank}));
  for (const RankedValue column : columns)
    indices.push_back(Squeeze(column, {last}));
  return indices;
}

RankedValue Scatter(SourceNode& n, const RankedValues& indices) {
  return Put(n.Input(0), indices, n.Input(2),
             n.Choice("reduction", {"none", "add"}) == "add");
}

RankedValue Flat(RankedValue x) {
  return Op("FlattenToVec", {x}, {}, {x->dtype, 1});
}

RankedValue TruePlaces(RankedValue mask) {
  return Op("BooleanMask", {Indices(Extent(mask, 0)), mask});
}

RankedValue Compress(SourceNode& n) {
  EnforceRank(n.Input(1), 1, 1);
  const RankedValue x = n.Has("axis") ? n.Input(0) : Flat(n.Input(0));
  return Gather(x, TruePlaces(n.Input(1)), Axis(n.Int("axis", 0), x->rank));
}

RankedValue NonZero(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 1);
  RankedValue place = ExpandDims(TruePlaces(Flat(Cast(x, DType::kBool))), {0});
  RankedValues rows(x->rank);
  for (int axis = x->rank - 1; axis > 0; --axis) {
    const RankedValue extent = Extent(x, axis);
    rows[axis] = Formula("i, n -> i - i / n * n", {place, extent});
    place = Elementwise("Div", {place, extent});
  }
  rows[0] = place;
  return Concat(rows, 0);
}

RankedValue OneHot(SourceNode& n) {
  const int rank = n.Input(0)->rank + 1;
  const int64_t axis = Axis(n.Int("axis", -1), rank);
  const RankedValue depth = Cast(n.Input(1), DType::kInt64),
                    values = n.Input(2);
  const RankedValue hot =
      Holds("i, j, depth -> (i < 0 ? i + depth : i) == j",
            {ExpandDims(Cast(n.Input(0), DType::kInt64), {axis}),
             Along(Indices(depth), axis, rank), depth});
  return Where(hot, Element(values, 1), Element(values, 0));
}

RankedValue Trilu(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2);
  const RankedValue kept = Holds(
      n.Int("upper", 1) ? "i, j, k -> j - i >= k" : "i, j, k -> j - i <= k",
      {Along(Indices(Extent(x, x->rank - 2)), 0, 2),
       Indices(Extent(x, x->rank - 1)),
       n.Optional(1) ? n.Input(1) : Vector(x, {0})});
  return Where(kept, x, Scalar(x, 0));
}

}  // namespace

void AddIndexing(Translations& table) {
  table.Add("Compress", Compress);
  table.Add("Gather", [](SourceNode& n) {
    return Gather(n.Input(0), n.Input(1),
                  Axis(n.Int("axis", 0), n.Input(0)->rank));
  });
  table.Add("GatherElements",
            [](SourceNode& n) { return Pick(n.Input(0), ElementIndices(n)); });
  table.Add("GatherND", [](SourceNode& n) {
    return Pick(n.Input(0), TupleIndices(n, n.Int("batch_dims", 0)));
  });
  table.Add("NonZero", NonZero);
  table.Add("OneHot", OneHot);
  table.Add("Pad", PadAxes);
  for (const char* type : {"Scatter", "ScatterElements"}) {
    table.Add(type,
              [](SourceNode& n) { return Scatter(n, ElementIndices(n)); });
  }
  table.Add("ScatterND",
            [](SourceNode& n) { return Scatter(n, TupleIndices(n, 0)); });
  table.Add("Slice", SliceAxes);
  table.Add("Trilu", Trilu);
}

}  // namespace doppio::onnx
