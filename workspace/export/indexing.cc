// Operators that gather and scatter.

#include "doppio/workspace/export/call.h"

namespace doppio::exporter {
namespace {

Ref IndicesIn(Call& c, size_t input) {
  DOPPIO_ENFORCE(!IsFloat(c[input]->dtype),
                 "its indices must be int32 or int64, got {}", c[input]->dtype);
  return Cast(c[input], DType::kInt64);
}

// A table as [outer, indexed axis, inner], and indices that broadcast to the
// slices that they name in that form.
struct FlatLookup {
  FlatLookup(OnnxWriter& w, const Ints& dims, Ref given, int64_t axis,
             bool match_outer) {
    const int64_t outer = w.Product({dims.begin(), dims.begin() + axis}),
                  inner = w.Product({dims.begin() + axis + 1, dims.end()}),
                  count = w.Product(given->From(match_outer ? axis : 0));
    table = {outer, dims[axis], inner};
    slices = {outer, count, inner};
    indices = Reshape(given, {match_outer ? outer : 1, count, 1});
  }

  Ints table, slices;
  Ref indices;
};

Refs WriteGather(Call& c) {
  c.Ignore("wrap_indices");  // ONNX always wraps.
  const Ref x = c[0], indices = IndicesIn(c, 1);
  const int64_t axis = x->Axis(c.Int("axis"));
  if (!c.Int("match_outer")) return {Gather(x, indices, axis)};
  const FlatLookup flat(c.w, x->dims, indices, axis, true);
  const Ref y = GatherElements(Reshape(x, flat.table),
                               ExpandTo(flat.indices, flat.slices), 1);
  return {Reshape(y, Joined(indices->dims, x->From(axis + 1)))};
}

Ref AddedInto(Ref table, Ref indices, Ref values, int64_t axis,
              bool match_outer) {
  const FlatLookup flat(*table->writer, table->dims, indices, axis,
                        match_outer);
  return Reshape(ScatterElements(Reshape(table, flat.table), flat.indices,
                                 Reshape(values, flat.slices), 1, "add"),
                 table->dims);
}

Refs WriteSparseToDense(Call& c) {
  c.Ignore("wrap_indices");
  const Ref indices = IndicesIn(c, 0), like = c.Optional(2);
  const bool match_outer = c.Int("match_outer");
  const int64_t given = c.Int("axis"), axis = like ? like->Axis(given) : 0;
  const Ints first = {c.Int("output_first_dim")};
  const Ints dims =
      Joined(like ? like->First(axis + 1) : first,
             c[1]->From((match_outer ? 0 : axis) + indices->rank()));
  return {AddedInto(c.Optional(3) ? c[3] : Filled(c[1], dims), indices, c[1],
                    axis, match_outer)};
}

// Of updates for one place, the last stays. ONNX leaves that open, so each
// place takes the update with the highest number.
Ref Assigned(Ref data, Ref indices, Ref updates, int64_t axis) {
  OnnxWriter& w = *data->writer;
  const int64_t count = w.Product(updates->dims), size = w.Product(data->dims);
  const Ref sources = ScatterElements(
      Reshape(Iota(w, size), data->dims), indices,
      Reshape(Binary("Add", Iota(w, count), w.List({size})), updates->dims),
      axis, "max");
  return Gather(Concat({Reshape(data, {size}), Reshape(updates, {count})}, 0),
                sources, 0);
}

Refs WriteScatter(Call& c) {
  const int64_t axis = c[0]->Axis(c.Int("axis"));
  const std::string_view reduction = c.Text("reduction");
  return {reduction == "none"
              ? Assigned(c[0], IndicesIn(c, 1), c[2], axis)
              : ScatterElements(c[0], IndicesIn(c, 1), c[2], axis, reduction)};
}

Refs WriteScatterAssign(Call& c) {
  const FlatLookup flat(c.w, c[0]->dims, IndicesIn(c, 1), c[0]->Axis(0), false);
  return {Reshape(Assigned(Reshape(c[0], flat.table), flat.indices,
                           Reshape(c[2], flat.slices), 1),
                  c[0]->dims)};
}

// For each update, the element of dy at its place. With `last_only`, one that a
// later update replaces gets 0.
Ref AtPlaces(Ref dy, Ref indices, const Ints& updates, int64_t axis,
             bool last_only) {
  OnnxWriter& w = *dy->writer;
  indices = ExpandTo(indices, updates);
  const Ref taken = GatherElements(dy, indices, axis);
  if (!last_only) return taken;
  const Ref numbers = Reshape(Iota(w, w.Product(updates)), updates);
  const Ref last =
      ScatterElements(Filled(numbers, dy->dims), indices, numbers, axis, "max");
  return Where(Binary("Equal", numbers, GatherElements(last, indices, axis)),
               taken, Filled(dy, {}));
}

Refs WriteScatterGradient(Call& c) {
  return {AtPlaces(c[0], IndicesIn(c, 1), c[2]->dims, c[0]->Axis(c.Int("axis")),
                   c.Int("last_only"))};
}

Refs WriteScatterAssignGradient(Call& c) {
  const FlatLookup flat(c.w, c[0]->dims, IndicesIn(c, 1), c[0]->Axis(0), false);
  const Ref dy = Reshape(c[0], flat.table);
  return {Reshape(ScatterElements(dy, flat.indices, Filled(dy, flat.slices), 1,
                                  "none"),
                  c[0]->dims),
          Reshape(AtPlaces(dy, flat.indices, flat.slices, 1, true),
                  Joined(c[1]->dims, c[0]->From(1)))};
}

// The segment of each of `rows` rows: how many segments end at or before it.
Ref SegmentOfEachRow(Ref lengths, int64_t rows) {
  OnnxWriter& w = *lengths->writer;
  const auto running_sum = [&](Ref x) {
    return w.Op("CumSum", {x, w.Scalar(DType::kInt64, 0)}, x->dtype, x->dims);
  };
  const Ref endings = ScatterElements(
      Filled(lengths, {w.Extent(rows, '+', 1)}), running_sum(lengths),
      Filled(lengths, lengths->dims, 1), 0, "add");
  return Slice(running_sum(endings), 0, 0, rows);
}

Ref MeanIfAsked(Call& c, Ref sums) {
  if (!c.Int("mean")) return sums;
  return Formula("x, n -> x / max(n, 1)",
                 {sums, AlignAt(Cast(c[1], sums->dtype), 0, sums->rank())});
}

Refs WriteSumSegments(Call& c) {
  const Ref lengths = IndicesIn(c, 1);
  Ref rows = c.Optional(2) ? Gather(c[0], IndicesIn(c, 2), 0) : c[0];
  if (c.Optional(3)) rows = Binary("Mul", rows, AlignAt(c[3], 0, rows->rank()));
  const Ref zeros = Filled(rows, Replaced(rows->dims, 0, lengths->dim(0)));
  return {
      MeanIfAsked(c, AddedInto(zeros, SegmentOfEachRow(lengths, rows->dim(0)),
                               rows, 0, false))};
}

Refs WriteSpreadSegments(Call& c) {
  return {Gather(MeanIfAsked(c, c[0]),
                 SegmentOfEachRow(IndicesIn(c, 1), c[2]->dim(0)), 0)};
}

Refs WriteSegmentCount(Call& c) {
  const Ref ids = Reshape(IndicesIn(c, 0), {c.w.Product(c[0]->dims)});
  const Ref largest =
      Reduce("ReduceMax", Concat({ids, c.w.List({-1})}, 0), {0}, true);
  return {Formula("id -> id + 1", {largest})};
}

Refs WriteTrueIndices(Call& c) {
  const Ref found = c.w.Op("NonZero", {c[0]}, DType::kInt64, {1, kUnknown});
  return {Reshape(found, found->From(1))};
}

Refs WriteUnique(Call& c) {
  // ONNX Runtime has it for int64 alone among the integers.
  Ref x = IsFloat(c[0]->dtype) ? c[0] : Cast(c[0], DType::kInt64);
  if (!c.Find("axis")) x = Reshape(x, {c.w.Product(x->dims)});
  const int64_t axis = x->Axis(c.Int("axis"));
  const Ref y = c.w.NewValue(x->dtype, Replaced(x->dims, axis, kUnknown));
  const auto list = [&](Ref of) {
    return c.w.NewValue(DType::kInt64, {of->dims[axis]});
  };
  const Ref indices = list(y), inverse = list(x), counts = list(y);
  c.w.Append("Unique", {x}, {y, indices, inverse, counts},
             {{"axis", axis}, {"sorted", c.Int("sorted")}});
  return {Cast(y, c[0]->dtype), inverse, indices, counts};
}

constexpr Translation kIndexing[] = {
    {"Gather BatchGather", WriteGather},
    {"SparseToDense", WriteSparseToDense},
    {"Scatter", WriteScatter},
    {"ScatterAssign", WriteScatterAssign},
    {"ScatterGradient", WriteScatterGradient},
    {"ScatterAssignGradient", WriteScatterAssignGradient},
    {"SumSegments", WriteSumSegments},
    {"SpreadSegments", WriteSpreadSegments},
    {"SegmentCount", WriteSegmentCount},
    {"TrueIndices", WriteTrueIndices},
    {"Unique", WriteUnique},
};

}  // namespace

Translations IndexTranslations() { return kIndexing; }

}  // namespace doppio::exporter
