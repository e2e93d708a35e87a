#include "doppio/workspace/onnx/ranked_ops.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio::onnx {
namespace {

int SizeAsRank(const Ints& axes) { return static_cast<int>(axes.size()); }

RankedType BroadcastType(const RankedValues& inputs, DType dtype) {
  RankedType result = {dtype, 0, 1};
  for (const RankedValue x : inputs) {
    result.rank = std::max(result.rank, x->rank);
    if (result.size == 1 || (result.size < 0 && x->size != 1))
      result.size = x->size;
  }
  if (result.rank > 1) result.size = -1;
  return result;
}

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

}  // namespace

Ints Count(int64_t begin, int64_t end) {
  Ints values;
  while (begin < end) values.push_back(begin++);
  return values;
}

Ints IntsOf(RankedValue x) {
  return x->tensor->Cast(DType::kInt64).ToVector<int64_t>();
}

std::vector<double> FloatsOf(RankedValue x) {
  return x->tensor->Cast(DType::kFloat64).ToVector<double>();
}

RankedValue Vector(RankedValue near, const Ints& values) {
  return near->graph->Constant(Tensor::Of({std::ssize(values)}, values));
}

RankedValue Scalar(RankedValue near, double value) {
  return near->graph->Constant(Tensor::Scalar(value).Cast(near->dtype));
}

RankedValue Op(std::string_view type, const RankedValues& inputs,
               const Arguments& args, const RankedType& result) {
  return inputs[0]->graph->Emit(type, inputs, args, {result})[0];
}

RankedValue Op(std::string_view type, const RankedValues& inputs,
               const Arguments& args) {
  return Op(type, inputs, args, {inputs[0]->dtype, inputs[0]->rank});
}

RankedValue Elementwise(std::string_view type, const RankedValues& inputs,
                        const Arguments& args) {
  return Op(type, inputs, args, BroadcastType(inputs, inputs[0]->dtype));
}

RankedValue Formula(std::string_view formula, const RankedValues& inputs) {
  return Elementwise("Formula", inputs, {{"formula", formula}});
}

RankedValue Holds(std::string_view formula, const RankedValues& inputs) {
  return Cast(Formula(formula, inputs), DType::kBool);
}

RankedValue Where(RankedValue condition, RankedValue x, RankedValue y) {
  return Op("Where", {condition, x, y}, {},
            BroadcastType({condition, x, y}, x->dtype));
}

RankedValue Cast(RankedValue x, DType dtype) {
  if (x->dtype == dtype) return x;
  return Op("Cast", {x}, {{"to", dtype}}, {dtype, x->rank, x->size});
}

RankedValue Extents(RankedValue x, const Ints& axes) {
  if (axes.empty()) return Vector(x, {});
  if (x->rank == 1 && x->size >= 0) return Vector(x, {x->size});
  return Op("Shape", {x}, {{"axes", axes}},
            {DType::kInt64, 1, std::ssize(axes)});
}

RankedValue Extent(RankedValue x, int64_t axis) { return Extents(x, {axis}); }

RankedValue Product(RankedValue near, const RankedValues& numbers) {
  RankedValue product = nullptr;
  for (const RankedValue n : numbers)
    product = product ? Elementwise("Mul", {product, n}) : n;
  return product ? product : Vector(near, {1});
}

RankedValue Element(RankedValue vector, int64_t i) {
  return Gather(vector, Vector(vector, {i}), 0);
}

RankedValue Range(RankedValue start, RankedValue stop, RankedValue step) {
  return Op("Range", {start, stop, step}, {}, {start->dtype, 1});
}

RankedValue Indices(RankedValue count) {
  return Range(Scalar(count, 0), count);
}

RankedValue Along(RankedValue vector, int64_t axis, int rank) {
  return ExpandDims(vector, Count(1, rank - axis));
}

RankedValue Reshape(RankedValue x, RankedValue shape, int rank) {
  const RankedType result = {x->dtype, rank, x->size};
  if (shape->is_constant() && rank > 0)
    return Op("Reshape", {x}, {{"shape", IntsOf(shape)}}, result);
  return Op("Reshape", {x, shape}, {}, result);
}

RankedValue Reshape(RankedValue x, const RankedValues& extents) {
  const RankedValue shape = Concat(extents, 0);
  return Reshape(x, shape, static_cast<int>(shape->size));
}

RankedValue ExpandDims(RankedValue x, const Ints& axes) {
  if (axes.empty()) return x;
  return Op("ExpandDims", {x}, {{"dims", axes}},
            {x->dtype, x->rank + SizeAsRank(axes), x->size});
}

RankedValue Squeeze(RankedValue x, const Ints& axes) {
  if (axes.empty()) return x;
  return Op("Squeeze", {x}, {{"dims", axes}},
            {x->dtype, x->rank - SizeAsRank(axes), x->size});
}

RankedValue Transpose(RankedValue x, const Ints& axes) {
  if (axes == Count(0, x->rank)) return x;
  return Op("Transpose", {x}, {{"axes", axes}});
}

RankedValue MoveAxis(RankedValue x, int64_t from, int64_t to) {
  Ints axes = Count(0, x->rank);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return Transpose(x, axes);
}

RankedValue Concat(const RankedValues& parts, int64_t axis) {
  RankedValues kept;
  int64_t size = 0;
  for (const RankedValue part : parts) {
    if (part->rank != 1 || part->size != 0) kept.push_back(part);
    size = size < 0 || part->size < 0 ? -1 : CheckedAdd(size, part->size);
  }
  if (kept.size() < 2) return kept.empty() ? parts[0] : kept[0];
  return Op("Concat", kept, {{"axis", axis}},
            {kept[0]->dtype, kept[0]->rank, size});
}

RankedValue Gather(RankedValue x, RankedValue indices, int64_t axis) {
  return Op(
      "Gather", {x, indices},
      axis == 0 ? Arguments() : Arguments{{"axis", axis}, {"wrap_indices", 1}},
      {x->dtype, x->rank + indices->rank - 1,
       x->rank == 1 ? indices->size : -1});
}

RankedValue Slice(RankedValue x, int64_t axis, RankedValue begin,
                  RankedValue end) {
  const RankedValue starts = Concat({Vector(x, Ints(axis, 0)), begin}, 0);
  const RankedValue ends = Concat({Vector(x, Ints(axis, -1)), end}, 0);
  if (!starts->is_constant() || !ends->is_constant())
    return Op("Slice", {x, starts, ends});
  RankedType result = {x->dtype, x->rank};
  const int64_t first = IntsOf(starts).back(), last = IntsOf(ends).back();
  if (x->rank == 1 && x->size >= 0 && first >= 0 && last >= first) {
    result.size = std::min(last, x->size) - std::min(first, x->size);
  }
  return Op("Slice", {x}, {{"starts", IntsOf(starts)}, {"ends", IntsOf(ends)}},
            result);
}

RankedValue Reduce(std::string_view type, RankedValue x, const Ints& axes,
                   bool keep) {
  if (axes.empty()) return x;
  return Op(type, {x}, {{"axes", axes}, {"keepdims", keep}},
            {x->dtype, keep ? x->rank : x->rank - SizeAsRank(axes)});
}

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

}  // namespace doppio::onnx
