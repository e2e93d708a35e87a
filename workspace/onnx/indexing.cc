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

RankedValue SliceEach(RankedValue x, const Ints& axes, RankedValue starts,
                      RankedValue ends, RankedValue steps) {
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    x = SliceAxis(x, axes[i], Element(starts, i), Element(ends, i),
                  steps ? Element(steps, i) : Vector(x, {1}));
  }
  return x;
}

RankedValue SliceAxes(SourceNode& n) {
  const RankedValue x = n.Input(0);
  const RankedValue starts = n.List("starts", 1), ends = n.List("ends", 2),
                    steps = n.List("steps", 4);
  DOPPIO_ENFORCE(starts && ends, "it needs starts and ends");
  RankedValue varying_axes = n.Varies(3) ? n.List("axes", 3) : nullptr;
  Ints axes = varying_axes ? Ints() : n.KnownList("axes", 3);
  if (!varying_axes && axes.empty()) {
    // They are the first ones, and only the run may know how many.
    const int64_t count =
        starts->size >= 0 ? starts->size : n.KnownExtents(1)[0];
    DOPPIO_ENFORCE(count <= x->rank, "there are {} starts for {} axes", count,
                   x->rank);
    axes = Count(0, count);
    if (count == kOpen) varying_axes = Indices(Extent(starts, 0));
  }
  if (varying_axes) {
    const auto each = [&](RankedValue list, int64_t otherwise) {
      return ForEachAxis(varying_axes, x->rank, list, Vector(x, {otherwise}));
    };
    return SliceEach(x, Count(0, x->rank), each(starts, 0),
                     each(ends, INT64_MAX), steps ? each(steps, 1) : nullptr);
  }
  axes = Axes(axes, x->rank);
  for (const RankedValue list : {starts, ends, steps}) {
    DOPPIO_ENFORCE(!list || list->size < 0 || list->size == std::ssize(axes),
                   "a list has {} numbers for {} axes", list->size,
                   axes.size());
  }
  return SliceEach(x, axes, starts, ends, steps);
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
                    values = Widen(n.Input(2));
  const RankedValue hot =
      Holds("i, j, depth -> (i < 0 ? i + depth : i) == j",
            {ExpandDims(Cast(n.Input(0), DType::kInt64), {axis}),
             Along(Indices(depth), axis, rank), depth});
  return Cast(Where(hot, Element(values, 1), Element(values, 0)),
              n.Input(2)->dtype);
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
  table.Add("NonZero", NonZero);
  table.AddExact("OneHot", OneHot);
  table.Add("Slice", SliceAxes);
  table.Add("Trilu", Trilu);
}

}  // namespace doppio::onnx
