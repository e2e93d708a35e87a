// Gathers and scatters of single elements, and by tuples of indices.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// x with its first axes made one, and the indices into that.
std::pair<RankedValue, RankedValue> Flattened(RankedValue x,
                                              const RankedValues& indices) {
  const int count = static_cast<int>(indices.size());
  DOPPIO_ENFORCE(count > 0 && count <= x->rank,
                 "there are {} indices for {} axes", count, x->rank);
  RankedValue flat = nullptr;
  RankedValues extents;
  for (int axis = 0; axis < count; ++axis) {
    const RankedValue n = extents.emplace_back(Extent(x, axis));
    // This refuses what is out of range, and counts negative ones from the end.
    const RankedValue i = Gather(Indices(n), indices[axis], 0);
    flat =
        flat ? Formula("flat, n, i -> flat * n + i", {flat, Squeeze(n, {0}), i})
             : i;
  }
  return {Reshape(x, {Product(x, extents), Extents(x, Count(count, x->rank))}),
          flat};
}

RankedValue Pick(RankedValue x, const RankedValues& indices) {
  const auto [table, flat] = Flattened(x, indices);
  return Gather(table, flat, 0);
}

// The operator takes neither uint8 nor bool.
RankedValue Put(RankedValue x, RankedValue indices, RankedValue updates,
                int64_t axis, std::string_view reduction) {
  const RankedValue wide = AtLeast32Bits(x);
  return Cast(Op("Scatter", {wide, indices, Cast(updates, wide->dtype)},
                 {{"axis", axis}, {"reduction", reduction}}),
              x->dtype);
}

RankedValues IndicesAlong(RankedValue chosen, int64_t axis) {
  RankedValues indices;
  for (int k = 0; k < chosen->rank; ++k) {
    indices.push_back(k == axis
                          ? chosen
                          : Along(Indices(Extent(chosen, k)), k, chosen->rank));
  }
  return indices;
}

RankedValues ElementIndices(SourceNode& n) {
  const int rank = n.Input(0)->rank;
  EnforceRank(n.Input(1), rank, rank);
  return IndicesAlong(n.Input(1), Axis(n.Int("axis", 0), rank));
}

// The last axis of `tuples` holds `length` indices.
RankedValues TupleIndices(RankedValue tuples, int64_t length) {
  const int last = tuples->rank - 1;
  RankedValues indices = tuples->graph->Emit(
      "Split", {tuples}, {{"axis", last}},
      std::vector<RankedType>(length, {tuples->dtype, tuples->rank}));
  for (RankedValue& column : indices) column = Squeeze(column, {last});
  return indices;
}

RankedValue GatherTuples(SourceNode& n) {
  const RankedValue x = n.Input(0), tuples = n.Input(1);
  EnforceRank(tuples, 1);
  const int last = tuples->rank - 1;
  const int64_t batch_axes = n.Int("batch_dims", 0);
  DOPPIO_ENFORCE(batch_axes >= 0 && batch_axes <= last,
                 "batch_dims must be 0 to {}, got {}", last, batch_axes);
  const int64_t length = n.KnownExtents(1, last)[last];
  DOPPIO_ENFORCE(
      length > 0 && length <= x->rank,
      "the last extent of the indices must be fixed, and from 1 to {}",
      x->rank);
  RankedValues indices;
  for (int k = 0; k < batch_axes; ++k)
    indices.push_back(Along(Indices(Extent(tuples, k)), k, last));
  for (const RankedValue column : TupleIndices(tuples, length))
    indices.push_back(column);
  return Pick(x, indices);
}

std::string ScatterReduction(SourceNode& n) {
  return n.Choice("reduction", {"none", "add", "mul", "min", "max"});
}

RankedValue ScatterElements(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(n.Input(1), x->rank, x->rank);
  EnforceRank(n.Input(2), x->rank, x->rank);
  return Put(x, n.Input(1), n.Input(2), Axis(n.Int("axis", 0), x->rank),
             ScatterReduction(n));
}

RankedValue ScatterTuples(SourceNode& n) {
  const RankedValue x = n.Input(0), tuples = n.Input(1), updates = n.Input(2);
  EnforceRank(tuples, 1);
  EnforceRank(updates, tuples->rank - 1, tuples->rank - 2 + x->rank);
  // The ranks tell how long a tuple is.
  const int length = tuples->rank - 1 + x->rank - updates->rank;
  const auto [table, flat] = Flattened(x, TupleIndices(tuples, length));
  const RankedValue rows = Flat(flat);
  const RankedValue slices =
      Reshape(updates, {Extent(rows, 0), Extents(x, Count(length, x->rank))});
  const RankedValue y =
      Put(table, Along(rows, 0, table->rank), slices, 0, ScatterReduction(n));
  return Op("ResizeLike", {y, x}, {}, *x);
}

// Writes each sample's new steps into its cache, from its own place on.
RankedValue TensorScatter(SourceNode& n) {
  const RankedValue cache = n.Input(0), update = n.Input(1);
  const int rank = cache->rank;
  EnforceRank(update, rank, rank);
  const int64_t axis = Axis(n.Int("axis", -2), rank);
  DOPPIO_ENFORCE(axis > 0, "the axis must not be that of the batch");
  const RankedValue starts =
      n.Optional(2) ? n.List("write_indices", 2) : Vector(cache, {0});
  // In a linear cache, a negative start gives an index that is refused.
  const char* formula =
      n.Choice("mode", {"linear", "circular"}) == "linear"
          ? "start, i, n -> start < 0 ? start - n : start + i"
          : "start, i, n -> k = fmod(start + i, max(n, 1)); k < 0 ? k + n : k";
  const RankedValue places =
      Formula(formula, {Along(starts, 0, rank),
                        Along(Indices(Extent(update, axis)), axis, rank),
                        Extent(cache, axis)});
  return Put(cache, places, update, axis, "none");
}

}  // namespace

void AddScatter(Translations& table) {
  table.Add("GatherElements",
            [](SourceNode& n) { return Pick(n.Input(0), ElementIndices(n)); });
  table.Add("GatherND", GatherTuples);
  table.Add("Scatter", ScatterElements);
  table.Add("ScatterElements", ScatterElements);
  table.Add("ScatterND", ScatterTuples);
  table.Add("TensorScatter", TensorScatter);
}

}  // namespace doppio::onnx
