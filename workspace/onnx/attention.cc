// Attention and rotary embeddings, as products and elementwise operators.

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// An input as [batch, head, position, feature]. With three axes, its heads lie
// side by side in the last, and an attribute counts them.
RankedValue ByHead(SourceNode& n, size_t input, const char* attribute) {
  const RankedValue x = n.Input(input);
  EnforceRank(x, 3, 4);
  if (x->rank == 4) {
    n.Ignore(attribute);
    return x;
  }
  const int64_t count = n.Int(attribute);
  DOPPIO_ENFORCE(count > 0, "{} must be positive, got {}", attribute, count);
  const RankedValue heads = Vector(x, {count});
  const RankedValue features = Elementwise("Div", {Extent(x, 2), heads});
  return Transpose(Reshape(x, {Extents(x, {0, 1}), heads, features}),
                   {0, 2, 1, 3});
}

// Undoes ByHead.
RankedValue InLayoutOf(RankedValue original, RankedValue y) {
  if (original->rank == 4) return y;
  return Reshape(
      Transpose(y, {0, 2, 1, 3}),
      {Extents(y, {0, 2}), Product(y, {Extent(y, 1), Extent(y, 3)})});
}

// Neighbouring heads of q share one of x.
RankedValue ForEachHeadOf(RankedValue q, RankedValue x) {
  const RankedValue heads = Extent(q, 1);
  return Gather(x,
                Formula("i, own, heads -> i * own / heads",
                        {Indices(heads), Extent(x, 1), heads}),
                1);
}

// Both parts broadcast to the scores, and either may be null.
struct Mask {
  RankedValue
      given;  // Added to the scores, or if bool, true for a key that is seen.
  RankedValue causal;  // True for a key that does not come after the query.

  RankedValue Apply(RankedValue scores) const {
    const RankedValue never = Scalar(scores, -INFINITY);
    if (given) {
      scores = given->dtype == DType::kBool
                   ? Where(given, scores, never)
                   : Elementwise("Add", {scores, given});
    }
    return causal ? Where(causal, scores, never) : scores;
  }

  // True for a query that sees no key. A causal mask alone leaves none such.
  RankedValue EmptyRows() const {
    if (!given) return nullptr;
    RankedValue seen = given->dtype == DType::kBool
                           ? given
                           : Holds("bias -> bias != -inf", {given});
    if (causal) seen = Elementwise("And", {seen, causal});
    const Ints keys = Count(std::max(seen->rank - 1, 0), seen->rank);
    return Holds("count -> count == 0",
                 {Reduce("ReduceSum", Cast(seen, DType::kInt32), keys, true)});
  }

  // The same mask, but with nothing given for these queries.
  Mask Without(RankedValue rows) const {
    return {given->dtype == DType::kBool ? Elementwise("Or", {rows, given})
                                         : Where(rows, Scalar(given, 0), given),
            causal};
  }
};

// `past` keys come before the first query.
Mask MaskOf(SourceNode& n, RankedValue scores, RankedValue past) {
  if (!n.Int("is_causal", 0)) return {n.Optional(3), nullptr};
  return {n.Optional(3), Holds("query, key, past -> key <= query + past",
                               {Along(Indices(Extent(scores, 2)), 0, 2),
                                Indices(Extent(scores, 3)), past})};
}

RankedValues Attention(SourceNode& n) {
  n.Ignore("softmax_precision");
  const RankedValue q = ByHead(n, 0, "q_num_heads");
  RankedValue k = ByHead(n, 1, "kv_num_heads"),
              v = ByHead(n, 2, "kv_num_heads");
  RankedValue past = Vector(q, {0});
  if (n.Optional(4)) {
    for (const size_t i : {4, 5}) EnforceRank(n.Input(i), 4, 4);
    past = Extent(n.Input(4), 2);
    k = Concat({n.Input(4), k}, 2);
    v = Concat({n.Input(5), v}, 2);
  }
  const RankedValue scaled =
      n.Has("scale") ? Op("Scale", {q}, {{"scale", n.Float("scale")}})
                     : Formula("q, features -> q / sqrt(features)",
                               {q, Cast(Extent(q, 3), q->dtype)});
  const RankedValue products =
      Op("BatchMatMul", {scaled, ForEachHeadOf(q, k)}, {{"trans_b", 1}});
  const Mask mask = MaskOf(n, products, past);
  const RankedValue masked = mask.Apply(products);
  const double cap = n.Float("softcap", 0);
  // ONNX's reference caps the mask's -inf too, which lets hidden keys through.
  DOPPIO_ENFORCE(cap <= 0 || masked == products,
                 "softcap is not supported with a mask");
  const RankedValue capped =
      cap > 0 ? Formula(fmt::format("x -> {0} * tanh(x / {0})", cap), {masked})
              : masked;
  // A query that sees no key gives zeros. Its row is left unmasked and cleared
  // afterwards, so that no NaN arises, in the gradient either.
  const RankedValue empty = mask.EmptyRows();
  const auto cleared = [&](RankedValue x) {
    return empty ? Where(empty, Scalar(x, 0), x) : x;
  };
  const RankedValue weights =
      Op("Softmax", {empty ? mask.Without(empty).Apply(products) : capped},
         {{"axis", 3}});
  const RankedValues stages = {products, masked, capped, cleared(weights)};
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);
  DOPPIO_ENFORCE(stage >= 0 && stage < 4,
                 "qk_matmul_output_mode must be 0 to 3, got {}", stage);
  const RankedValue y =
      cleared(Op("BatchMatMul", {weights, ForEachHeadOf(q, v)}));
  return {InLayoutOf(n.Input(0), y), k, v, stages[stage]};
}

// Turns pairs of features, which are neighbours or else half of them apart.
RankedValue RotaryEmbedding(SourceNode& n) {
  const RankedValue x = ByHead(n, 0, "num_heads");
  const auto angles = [&](size_t input) {
    const RankedValue table = n.Input(input);
    const RankedValue chosen =
        n.Optional(3) ? Gather(table, n.Input(3), 0) : table;
    EnforceRank(chosen, 3, 3);
    return ExpandDims(chosen, {1});
  };
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  DOPPIO_ENFORCE(given >= 0 && given % 2 == 0,
                 "rotary_embedding_dim must be even, got {}", given);
  const RankedValue turned = given > 0 ? Vector(x, {given}) : Extent(x, 3);
  const RankedValue half = Formula("n -> n / 2", {turned}),
                    pairs = Indices(half);
  const bool interleaved = n.Int("interleaved", 0);
  const RankedValue first =
      interleaved ? Formula("i -> 2 * i", {pairs}) : pairs;
  const RankedValue second =
      Elementwise("Add", {first, interleaved ? Vector(x, {1}) : half});
  const RankedValues operands = {Gather(x, first, 3), Gather(x, second, 3),
                                 angles(1), angles(2)};
  const int64_t axis = interleaved ? 4 : 3;
  const RankedValue both = Concat(
      {ExpandDims(Formula("a, b, c, s -> c * a - s * b", operands), {axis}),
       ExpandDims(Formula("a, b, c, s -> s * a + c * b", operands), {axis})},
      axis);
  RankedValue y = Reshape(both, {Extents(x, {0, 1, 2}), turned});
  if (given > 0) y = Concat({y, Slice(x, 3, turned, Extent(x, 3))}, 3);
  return InLayoutOf(n.Input(0), y);
}

}  // namespace

void AddAttention(Translations& table) {
  table.Add("Attention", Attention);
  table.Add("RotaryEmbedding", RotaryEmbedding);
}

}  // namespace doppio::onnx
