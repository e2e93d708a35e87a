#include "doppio/workspace/onnx/heads.h"

#include <cmath>
#include <cstdint>
#include <utility>

namespace doppio::onnx {
namespace {

RankedValue TurnNeighbours(RankedValue x, RankedValue cos, RankedValue sin,
                           RankedValue features) {
  const auto member = [&](int i) {
    return Gather(x, Range(Vector(x, {i}), features, Vector(x, {2})), 3);
  };
  const RankedValues operands = {member(0), member(1), cos, sin};
  const RankedValue both = Concat(
      {ExpandDims(Formula("a, b, c, s -> c * a - s * b", operands), {4}),
       ExpandDims(Formula("a, b, c, s -> s * a + c * b", operands), {4})},
      4);
  return Reshape(both, {Extents(x, {0, 1, 2}), features});
}

// As PyTorch's models spell it, which a pass makes one step.
RankedValue TurnHalves(RankedValue x, RankedValue cos, RankedValue sin,
                       RankedValue pairs, RankedValue features) {
  const RankedValue swapped =
      Concat({Elementwise("Negative", {Slice(x, 3, pairs, features)}),
              Slice(x, 3, Vector(x, {0}), pairs)},
             3);
  const auto times = [](RankedValue part, RankedValue angles) {
    return Elementwise("Mul", {part, Concat({angles, angles}, 3)});
  };
  return Elementwise("Add", {times(x, cos), times(swapped, sin)});
}

}  // namespace

RankedValue HeadCount(SourceNode& n, std::string_view attribute) {
  const int64_t count = n.Int(attribute);
  DOPPIO_ENFORCE(count > 0 && count <= INT32_MAX,
                 "{} must be from 1 to 2^31 - 1, got {}", attribute, count);
  return Vector(n.Input(0), {count});
}

RankedValue SplitHeads(RankedValue x, RankedValue heads) {
  EnforceRank(x, 3, 3);
  const RankedValue features = Elementwise("Div", {Extent(x, 2), heads});
  return Transpose(Reshape(x, {Extents(x, {0, 1}), heads, features}),
                   {0, 2, 1, 3});
}

RankedValue JoinHeads(RankedValue x) {
  return Reshape(
      Transpose(x, {0, 2, 1, 3}),
      {Extents(x, {0, 2}), Product(x, {Extent(x, 1), Extent(x, 3)})});
}

RankedValue AfterCache(RankedValue past, RankedValue x) {
  if (!past) return x;
  EnforceRank(past, 4, 4);
  return Concat({past, x}, 2);
}

RankedValue TableRows(RankedValue table, RankedValue indices) {
  EnforceRank(table, 2, 2);
  return Op("Gather", {table, indices}, {{"wrap_indices", 0}},
            {table->dtype, indices->rank + 1});
}

RankedValue InRange(RankedValue x, RankedValue least, RankedValue most,
                    std::string_view what) {
  DOPPIO_ENFORCE(!IsFloat(x->dtype), "{} must be integers, got {}", what,
                 x->dtype);
  return Op("EnforceRange", {Cast(x, DType::kInt64), least, most},
            {{"what", what}}, {DType::kInt64, x->rank, x->size});
}

RankedValue PerSequence(RankedValue vector) { return Along(vector, 0, 4); }

RankedValue Lengthened(RankedValue x, int64_t axis, RankedValue count,
                       RankedValue value) {
  const RankedValue shape = Concat(
      {Extents(x, Count(0, axis)), count, Extents(x, Count(axis + 1, x->rank))},
      0);
  return Concat({x, Op("Expand", {value, shape}, {}, {x->dtype, x->rank})},
                axis);
}

RankedValue BothMasks(RankedValue a, RankedValue b) {
  if (!a || !b) return a ? a : b;
  if (b->dtype == DType::kBool) std::swap(a, b);
  if (a->dtype != DType::kBool) return Elementwise("Add", {a, b});
  return b->dtype == DType::kBool ? Elementwise("And", {a, b})
                                  : Where(a, b, Scalar(b, -INFINITY));
}

RankedValue CausalMask(RankedValue q, RankedValue k, RankedValue past) {
  return Holds(
      "query, key, past -> key <= query + past",
      {Along(Indices(Extent(q, 2)), 0, 2), Indices(Extent(k, 2)), past});
}

RankedValues Attend(RankedValue q, RankedValue k, RankedValue v,
                    RankedValue mask, const Arguments& args) {
  DOPPIO_ENFORCE(IsFloat(q->dtype), "the queries must be floats, got {}",
                 q->dtype);
  DOPPIO_ENFORCE(k->dtype == q->dtype, "the keys must be {}, got {}", q->dtype,
                 k->dtype);
  if (mask) EnforceRank(mask, 0, 4);
  const RankedType result = {q->dtype, 4};
  return q->graph->Emit("Attention", {q, k, Cast(v, q->dtype), mask}, args,
                        {result, result, result});
}

RankedValue Rotated(RankedValue x, RankedValue cos, RankedValue sin,
                    RankedValue pairs, bool interleaved) {
  for (const RankedValue angles : {cos, sin}) EnforceRank(angles, 3, 3);
  const RankedValue turned = Formula("pairs -> 2 * pairs", {pairs});
  cos = ExpandDims(cos, {1});
  sin = ExpandDims(sin, {1});
  const RankedValue front = Slice(x, 3, Vector(x, {0}), turned);
  const RankedValues parts = {interleaved
                                  ? TurnNeighbours(front, cos, sin, turned)
                                  : TurnHalves(front, cos, sin, pairs, turned),
                              Slice(x, 3, turned, Extent(x, 3))};
  // This refuses angles that have broadcast x to a larger shape.
  return Op("EnsureLike", {Concat(parts, 3), x});
}

RankedValue BeforeCasts(RankedValue x) {
  while (const Node* cast = x->graph->Producer(x, "Cast")) {
    const RankedValue source = x->graph->InputOf(*cast, 0);
    if (!IsFloat(source->dtype) || !IsFloat(x->dtype)) break;
    x = source;
  }
  return x;
}

}  // namespace doppio::onnx
