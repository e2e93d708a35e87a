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

RankedValue Put(RankedValue x, const RankedValues& indices, RankedValue updates,
                bool add) {
  DOPPIO_ENFORCE(IsFloat(x->dtype), "only floats can be scattered, got {}",
                 x->dtype);
  const auto [table, flat] = Flattened(x, indices);
  const RankedValue y =
      add ? Elementwise("Add", {table, Op("SparseToDense",
                                          {flat, updates, table}, {}, *table)})
          : Op("ScatterAssign", {table, flat, updates});
  return Op("ResizeLike", {y, x}, {}, *x);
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

}  // namespace

void AddScatter(Translations& table) {
  table.Add("GatherElements",
            [](SourceNode& n) { return Pick(n.Input(0), ElementIndices(n)); });
  table.Add("GatherND", [](SourceNode& n) {
    return Pick(n.Input(0), TupleIndices(n, n.Int("batch_dims", 0)));
  });
  for (const char* type : {"Scatter", "ScatterElements"}) {
    table.Add(type,
              [](SourceNode& n) { return Scatter(n, ElementIndices(n)); });
  }
  table.Add("ScatterND",
            [](SourceNode& n) { return Scatter(n, TupleIndices(n, 0)); });
}

}  // namespace doppio::onnx
