// Attention and rotary embeddings, as the standard has them.

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/heads.h"
#include "doppio/workspace/onnx/products.h"

namespace doppio::onnx {
namespace {

// With three axes, an input's heads lie side by side in the last, and an
// attribute counts them.
RankedValue ByHead(SourceNode& n, size_t input, const char* attribute) {
  const RankedValue x = n.Input(input);
  EnforceRank(x, 3, 4);
  n.Ignore(attribute);
  return x->rank == 4 ? x : SplitHeads(x, HeadCount(n, attribute));
}

// Undoes ByHead.
RankedValue InLayoutOf(RankedValue original, RankedValue y) {
  return original->rank == 4 ? y : JoinHeads(y);
}

// From opset 24 on, the keys beyond the end of a mask are hidden.
RankedValue GivenMask(SourceNode& n, RankedValue k) {
  RankedValue mask = n.Optional(3);
  if (!mask) return nullptr;
  const bool is_bool = mask->dtype == DType::kBool;
  if (!is_bool) mask = Cast(mask, k->dtype);
  if (n.opset() < 24 || mask->rank == 0) return mask;
  const int last = mask->rank - 1;
  const RankedValue missing =
      Formula("n, keys -> n == 1 ? 0 : max(keys - n, 0)",
              {Extent(mask, last), Extent(k, 2)});
  return Lengthened(mask, last, missing, Scalar(mask, is_bool ? 0 : -INFINITY));
}

RankedValue PaddingMask(SourceNode& n, RankedValue k) {
  if (!n.Optional(6)) return nullptr;
  EnforceRank(n.Input(6), 1, 1);
  const RankedValue keys = Extent(k, 2);
  const RankedValue lengths =
      InRange(n.Input(6), Vector(k, {0}), keys, "nonpad_kv_seqlen");
  return Holds("key, length -> key < length",
               {Indices(keys), PerSequence(lengths)});
}

RankedValues Attention(SourceNode& n) {
  n.Ignore("softmax_precision");
  DOPPIO_ENFORCE(!n.Optional(4) == !n.Optional(5),
                 "past_key and past_value must be given together");
  const RankedValue q = ByHead(n, 0, "q_num_heads"),
                    k = AfterCache(n.Optional(4), ByHead(n, 1, "kv_num_heads")),
                    v = AfterCache(n.Optional(5), ByHead(n, 2, "kv_num_heads"));
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);
  DOPPIO_ENFORCE(stage >= 0 && stage < 4,
                 "qk_matmul_output_mode must be 0 to 3, got {}", stage);
  Arguments args;
  if (n.Has("scale")) args.Set({"scale", n.Float("scale")});
  const double cap = n.Float("softcap", 0);
  if (cap > 0) args = args.With({"softcap", cap}).With({"cap_mask", 1});

  RankedValue mask = BothMasks(GivenMask(n, k), PaddingMask(n, k));
  if (n.Int("is_causal", 0)) {
    if (n.Optional(4) || n.Wants(3)) {
      const RankedValue past =
          n.Optional(4) ? Extent(n.Input(4), 2) : Vector(q, {0});
      mask = BothMasks(mask, CausalMask(q, k, past));
    } else {
      args.Set({"causal", 1});
    }
  }
  const RankedValues y = Attend(q, k, v, mask, args);
  RankedValue shown = stage == 3 ? y[1] : y[2];
  if (stage == 1 || stage == 2) shown = BothMasks(mask, shown);
  if (stage == 2 && cap > 0)
    shown = Formula(fmt::format("x -> {0} * tanh(x / {0})", cap), {shown});
  return {InLayoutOf(n.Input(0), y[0]), k, v, shown};
}

RankedValue RotaryEmbedding(SourceNode& n) {
  const RankedValue x = ByHead(n, 0, "num_heads");
  const auto angles = [&](size_t input) {
    return n.Optional(3) ? TableRows(n.Input(input), n.Input(3))
                         : n.Input(input);
  };
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  DOPPIO_ENFORCE(given >= 0 && given % 2 == 0,
                 "rotary_embedding_dim must be even, got {}", given);
  const RankedValue pairs =
      Formula("n -> n / 2", {given > 0 ? Vector(x, {given}) : Extent(x, 3)});
  return InLayoutOf(n.Input(0), Rotated(x, angles(1), angles(2), pairs,
                                        n.Int("interleaved", 0)));
}

// The inputs of x's operator, or none unless it is of this type.
RankedValues OperandsOf(RankedValue x, std::string_view type) {
  const Node* node = x->graph->Producer(BeforeCasts(x), type);
  RankedValues operands;
  for (size_t i = 0; node && i < node->inputs.size(); ++i)
    operands.push_back(x->graph->InputOf(*node, i));
  return operands;
}

// Both of PyTorch's exporters spell scaled_dot_product_attention as
//   MatMul(Softmax(Add(MatMul(Mul(q, s), Mul(k, s)), mask)), v).
// Given these weights, it returns the two terms of the sum, and otherwise none.
RankedValues ScoresAndMask(RankedValue weights) {
  const Node* softmax =
      weights->graph->Producer(BeforeCasts(weights), "Softmax");
  if (!softmax || softmax->args.Find("axis")->ints() != Ints{weights->rank - 1})
    return {};
  const RankedValues terms =
      OperandsOf(weights->graph->InputOf(*softmax, 0), "Add");
  if (terms.size() != 2 || terms[1]->rank == 0) return {};
  const RankedValues factors = OperandsOf(terms[0], "BatchMatMul");
  const auto is_scaled = [](RankedValue x) {
    return !OperandsOf(x, "Mul").empty();
  };
  return factors.size() == 2 && std::ranges::all_of(factors, is_scaled)
             ? terms
             : RankedValues();
}

}  // namespace

// The exporters guard against a query that sees no key only if the mask is
// bool. Otherwise it gives NaN, which reaches every gradient, where PyTorch
// gives zeros. So this last product is done as in the operator Attention.
RankedValue WeightedValues(RankedValue weights, RankedValue v) {
  if (weights->rank < 2 || v->rank < 2 || !IsFloat(v->dtype)) return nullptr;
  const Node* dropout = v->graph->Producer(BeforeCasts(weights), "Dropout");
  const RankedValues terms =
      ScoresAndMask(dropout ? v->graph->InputOf(*dropout, 0) : weights);
  if (terms.empty()) return nullptr;
  const Arguments dropping = dropout ? dropout->args : Arguments();
  const bool drops = dropout;
  const RankedValue scores = Cast(terms[0], v->dtype),
                    mask = Cast(terms[1], v->dtype);
  const RankedValue count =
      Reduce("ReduceSum",
             Op("StopGradient", {Formula("mask -> mask != -inf", {mask})}),
             {mask->rank - 1}, true);
  const auto cleared = [&](RankedValue x) {
    return Formula("count, x -> count ? x : 0", {count, x});
  };
  weights = Op("Softmax", {Elementwise("Add", {scores, cleared(mask)})},
               {{"axis", -1}});
  if (drops) {
    weights = v->graph->Emit("Dropout", {weights}, dropping,
                             {*weights, {DType::kBool, weights->rank}})[0];
  }
  return cleared(Op("BatchMatMul", {weights, v}, {},
                    {v->dtype, std::max(weights->rank, v->rank)}));
}

void AddAttention(Translations& table) {
  table.Add("Attention", Attention);
  table.Add("RotaryEmbedding", RotaryEmbedding);
}

}  // namespace doppio::onnx
