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

RankedValue Broadcasting(std::string_view type, const RankedValues& inputs,
                         const Arguments& args, DType dtype) {
  const RankedValue y = Op(type, inputs, args, BroadcastType(inputs, dtype));
  y->is_elementwise = true;
  const bool varies =
      std::ranges::any_of(inputs, &RankedValueData::rank_varies);
  return varies ? WithVaryingRank(y) : y;
}

}  // namespace

Ints Count(int64_t begin, int64_t end) {
  Ints values;
  while (begin < end) values.push_back(begin++);
  return values;
}

Ints IntsOf(RankedValue x) {
  return x->graph->ElementsOf(x).Cast(DType::kInt64).ToVector<int64_t>();
}

std::vector<double> FloatsOf(RankedValue x) {
  return x->graph->ElementsOf(x).Cast(DType::kFloat64).ToVector<double>();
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
  return Broadcasting(type, inputs, args, inputs[0]->dtype);
}

RankedValue Formula(std::string_view formula, const RankedValues& inputs) {
  return Elementwise("Formula", inputs, {{"formula", formula}});
}

RankedValue Holds(std::string_view formula, const RankedValues& inputs) {
  return Cast(Formula(formula, inputs), DType::kBool);
}

RankedValue Where(RankedValue condition, RankedValue x, RankedValue y) {
  return Broadcasting("Where", {condition, x, y}, {}, x->dtype);
}

RankedValue Cast(RankedValue x, DType dtype) {
  if (x->dtype == dtype) return x;
  const RankedValue y =
      Op("Cast", {x}, {{"to", dtype}}, {dtype, x->rank, x->size});
  y->is_elementwise = true;
  return x->rank_varies ? WithVaryingRank(y) : y;
}

RankedValue InItsOwnType(RankedValue x) {
  if (!IsNarrow(x->dtype) || x->unrounded) return x;
  const RankedValue y = Op("Cast", {x}, {{"to", x->dtype}}, *x);
  return x->rank_varies ? WithVaryingRank(y) : y;
}

DType ComputedType(DType dtype) {
  return dtype == DType::kUInt64 ? DType::kInt64 : Widened(dtype);
}

RankedValue Widen(RankedValue x) {
  if (x->unrounded) return x->unrounded;
  const RankedValue wide = Cast(x, ComputedType(x->dtype));
  if (wide != x && x->is_weight && x->dtype != DType::kUInt64) {
    wide->tensor = x->tensor;
    wide->is_weight = true;
  }
  return wide;
}

RankedValue Narrow(RankedValue wide, DType dtype) {
  const RankedValue narrow = Cast(wide, dtype);
  if (narrow != wide && IsFloat(dtype)) narrow->unrounded = wide;
  return narrow;
}

RankedValue AtLeast32Bits(RankedValue x) {
  return SizeOf(x->dtype) == 1 ? Cast(x, DType::kInt32) : x;
}

RankedValue AsFloats(RankedValue x) {
  return IsFloat(x->dtype) ? x : Cast(x, DType::kFloat64);
}

RankedValue WithVaryingRank(RankedValue x) {
  x->rank_varies = true;
  x->size = -1;
  return x;
}

RankedValue OfFixedRank(RankedValue x) {
  if (!x->rank_varies) return x;
  if (x->rank == 0) return Op("EnsureShape", {x});
  return Op("EnsureShape", {x}, {{"shape", Ints(x->rank, -1)}});
}

RankedValue Extents(RankedValue x, const Ints& axes) {
  if (axes.empty()) return Vector(x, {});
  if (x->rank == 1 && x->size >= 0 && !x->is_weight)
    return Vector(x, {x->size});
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

RankedValue Reshape(RankedValue x, RankedValue shape, int rank,
                    const Arguments& args) {
  const RankedType result = {x->dtype, rank, x->size};
  if (shape->is_constant() && rank > 0)
    return Op("Reshape", {x}, args.With({"shape", IntsOf(shape)}), result);
  return Op("Reshape", {x, shape}, args, result);
}

RankedValue Reshape(RankedValue x, const RankedValues& extents) {
  const RankedValue shape = Concat(extents, 0);
  return Reshape(x, shape, static_cast<int>(shape->size));
}

RankedValue Flat(RankedValue x) {
  return Op("FlattenToVec", {x}, {}, {x->dtype, 1});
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

RankedValue SqueezeAll(RankedValue x) { return Squeeze(x, Count(0, x->rank)); }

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

RankedValue BatchMatMul(RankedValue a, RankedValue b, const Arguments& args) {
  const int vectors = (a->rank == 1) + (b->rank == 1);
  // Of two vectors, the operator gives a vector of one element.
  const int rank = std::max(a->rank, b->rank) - (vectors == 1);
  const RankedValue y = Op("BatchMatMul", {a, b}, args, {a->dtype, rank});
  return vectors == 2 ? Squeeze(y, {0}) : y;
}

RankedValue Reduce(std::string_view type, RankedValue x, const Ints& axes,
                   bool keep) {
  if (axes.empty()) return x;
  return Op(type, {x}, {{"axes", axes}, {"keepdims", keep}},
            {x->dtype, keep ? x->rank : x->rank - SizeAsRank(axes)});
}

RankedValue ForEachAxis(RankedValue axes, int rank, RankedValue values,
                        RankedValue otherwise) {
  // This refuses what is out of range, and counts negative ones from the end.
  const RankedValue all = Vector(axes, Count(0, rank));
  const RankedValue named = Holds("axis, i -> axis == i",
                                  {ExpandDims(Gather(all, axes, 0), {1}), all});
  const RankedValue column = ExpandDims(values, {values->rank});
  const RankedValue total =
      Reduce("ReduceSum", Where(named, column, Scalar(values, 0)), {0}, false);
  const RankedValue count =
      Reduce("ReduceSum", Cast(named, DType::kInt64), {0}, false);
  const RankedValue each = Where(Cast(count, DType::kBool), total, otherwise);
  each->size = rank;
  return each;
}

namespace {

// 1 for the axes that are named, and 0 for the rest.
RankedValue IsAmongAxes(RankedValue axes, int rank) {
  return ForEachAxis(axes, rank, Scalar(axes, 1), Scalar(axes, 0));
}

// For each of `rank` axes, how many before it are not named.
RankedValue PlacesAmongOthers(RankedValue named, int rank) {
  const RankedValue all = Vector(named, Count(0, rank));
  return Reduce("ReduceSum",
                Formula("i, j, named -> j < i && !named",
                        {ExpandDims(all, {1}), all, named}),
                {1}, false);
}

}  // namespace

RankedValue Squeeze(RankedValue x, RankedValue axes, int count) {
  const RankedValue named = IsAmongAxes(axes, x->rank);
  const RankedValue terms =
      Formula("k, place, named, extent -> !named && place == k ? extent : 0",
              {ExpandDims(Vector(x, Count(0, x->rank - count)), {1}),
               PlacesAmongOthers(named, x->rank), named,
               Extents(x, Count(0, x->rank))});
  return Reshape(x, Reduce("ReduceSum", terms, {1}, false), x->rank - count);
}

RankedValue ExpandDims(RankedValue x, RankedValue axes, int count) {
  const int rank = x->rank + count;
  const RankedValue named = IsAmongAxes(axes, rank);
  const RankedValue extents =
      Concat({Extents(x, Count(0, x->rank)), Vector(x, {1})}, 0);
  return Reshape(
      x,
      Formula("named, extent -> named ? 1 : extent",
              {named, Gather(extents, PlacesAmongOthers(named, rank), 0)}),
      rank);
}

RankedValue AroundAxis(RankedValue x, RankedValue axis) {
  const RankedValue all = Vector(x, Count(0, x->rank));
  const RankedValue chosen = Gather(all, SqueezeAll(axis), 0);
  RankedValues before, after;
  for (int64_t k = 0; k < x->rank; ++k) {
    const RankedValues operands = {Extent(x, k), Vector(x, {k}), chosen};
    before.push_back(Formula("n, k, axis -> k < axis ? n : 1", operands));
    after.push_back(Formula("n, k, axis -> k > axis ? n : 1", operands));
  }
  const RankedValue along =
      Gather(Extents(x, Count(0, x->rank)), ExpandDims(chosen, {0}), 0);
  return Reshape(x, {Product(x, before), along, Product(x, after)});
}

}  // namespace doppio::onnx
