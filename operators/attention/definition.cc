#include "doppio/operators/attention/definition.h"

#include <string>
#include <vector>

namespace doppio::attention {
namespace {

void CheckKeys(const Shapes& s) {
  const Shape &q = s.input(0), &k = s.input(1), &v = s.input(2);
  DOPPIO_ENFORCE(
      q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank(),
      "Q, K and V must have the same rank, of 2 or more, got {}, {} and {}", q,
      k, v);
  for (const int i : {1, 2}) s.ExpectDType(i, s.dtype(0));
  s.ExpectInput(1, k.With(-1, q[-1]));
  s.ExpectInput(2, k.With(-1, v[-1]));
  const int64_t heads = HeadsOf(q), key_heads = HeadsOf(k);
  DOPPIO_ENFORCE(heads == key_heads ||
                     (key_heads > 0 && heads > 0 && heads % key_heads == 0),
                 "Q's {} heads cannot share {} heads of K equally", heads,
                 key_heads);
  for (int axis = 0; axis < q.rank() - 3; ++axis) {
    DOPPIO_ENFORCE(k[axis] == q[axis] || k[axis] == 1,
                   "the batch of K {} does not broadcast to that of Q {}", k,
                   q);
  }
}

void CheckMask(const Shapes& s) {
  DOPPIO_ENFORCE(s.dtype(3) == DType::kBool || s.dtype(3) == s.dtype(0),
                 "mask must be bool or {}, got {}", s.dtype(0), s.dtype(3));
  const Shape& mask = s.input(3);
  const Shape scores = s.input(0).With(-1, s.input(1)[-2]);
  bool fits = mask.rank() <= scores.rank();
  for (int axis = -mask.rank(); fits && axis < 0; ++axis)
    fits = mask[axis] == scores[axis] || mask[axis] == 1;
  DOPPIO_ENFORCE(fits, "the mask {} does not broadcast to the scores {}", mask,
                 scores);
}

// [queries, keys]: 1 for a key that does not come after the query.
Value CausalMask(Builder& b, const Definition& d) {
  const Value queries = b.Op("Shape", {b.input(0)}, {{"axes", {-2}}}),
              keys = b.Op("Shape", {b.input(1)}, {{"axes", {-2}}});
  const Value query = b.Op("ExpandDims", {b.Op("Range", {queries})},
                           {{"dims", {1}}}),
              key = b.Op("Range", {keys});
  const Value seen = d.align == Definition::Alignment::kStart
                         ? b.Formula("query, key -> key <= query", {query, key})
                         : b.Formula("query, key, m, n -> key <= query + n - m",
                                     {query, key, queries, keys});
  return b.Op("CastLike", {seen, b.input(0)});
}

// What both masks add to the scores, or none. It has at least one axis.
Value Bias(Builder& b, const Definition& d, Value is_bool) {
  Value bias;
  if (b.input(3)) {
    bias = b.Formula("mask, is_bool -> is_bool ? (mask ? 0 : -inf) : mask",
                     {b.Op("CastLike", {b.input(3), b.input(0)}), is_bool});
  }
  if (!d.causal) return bias;
  return bias ? b.Formula("seen, bias -> seen ? bias : -inf",
                          {CausalMask(b, d), bias})
              : b.Formula("seen -> seen ? 0 : -inf", {CausalMask(b, d)});
}

// The heads of x that share one of `shared` are the rows of one product.
Value GroupedProduct(Builder& b, Value x, Value shared, bool trans) {
  const Value y =
      b.Op("BatchMatMul", {b.Op("RegroupHeads", {x, shared}), shared},
           {{"trans_b", trans}});
  return b.Op("RegroupHeads", {y, x});
}

// x' y, summed over the heads that share one of `shared`.
Value GroupedSum(Builder& b, Value x, Value y, Value shared) {
  const Value products = b.Op(
      "BatchMatMul",
      {b.Op("RegroupHeads", {x, shared}), b.Op("RegroupHeads", {y, shared})},
      {{"trans_a", 1}});
  return b.SumLike(products, shared);
}

// The tanh of the soft cap, of the score s and perhaps the bias.
std::string Squashed(const Definition& d, bool has_bias) {
  return fmt::format(
      "tanh(({}) / {})",
      has_bias && d.cap_mask ? "s + (bias == -inf ? 0 : bias)" : "s",
      d.softcap);
}

// The forward pass in other operators. A query that sees no key is left
// unmasked and cleared afterwards, so that no NaN arises, in the gradient
// either.
class SpelledOut {
 public:
  SpelledOut(Builder& b, const Definition& d) : b_(b) {
    const Values constants = b.Op(
        "AttentionConstants", {b.input(0), b.input(1), b.input(2), b.input(3)},
        d.scale ? Arguments{{"scale", *d.scale}} : Arguments(), 2);
    scale = constants[0];
    scaled = b.Formula("q, scale -> q * scale", {b.input(0), scale});
    scores = GroupedProduct(b, scaled, b.input(1), true);
    bias = Bias(b, d, constants[1]);
    if (b.input(3) || (d.causal && d.align == Definition::Alignment::kEnd)) {
      const Value seen = b.Formula("bias -> bias != -inf", {bias});
      count_ =
          b.Op("ReduceSum", {b.Op("StopGradient", {seen})}, {{"axes", {-1}}});
    }
    bias = Cleared(bias);
    softmax = b.Op("Softmax", {Logits(d)}, {{"axis", -1}});
  }

  Value Cleared(Value x) const {
    return count_ ? b_.Formula("count, x -> count ? x : 0", {count_, x}) : x;
  }

  Value scale, scaled, scores, bias, softmax;

 private:
  Value Logits(const Definition& d) const {
    if (d.softcap == 0)
      return bias ? b_.Formula("s, bias -> s + bias", {scores, bias}) : scores;
    const std::string capped =
        fmt::format("{} * {}", d.softcap, Squashed(d, bias.id >= 0));
    if (!bias) return b_.Formula("s -> " + capped, {scores});
    return b_.Formula(
        "s, bias -> " + capped +
            (d.cap_mask ? " + (bias == -inf ? -inf : 0)" : " + bias"),
        {scores, bias});
  }

  Builder& b_;
  Value count_;  // Of the keys that each query sees, if that may be 0.
};

}  // namespace

void Definition::DescribeArguments(Schema& s) {
  s.Arg("scale", &scale, "By default 1 / sqrt(features).")
      .Arg("causal", &causal, "Whether to hide the keys after each query.")
      .Arg("align", &align, {"start", "end"},
           "Where the queries lie among the keys, for `causal`. With a KV "
           "cache they are at the end.")
      .Arg("softcap", &softcap,
           "If positive, a score s becomes softcap * tanh(s / softcap).")
      .Arg("cap_mask", &cap_mask,
           "Whether the mask is added before that cap, as in ONNX, rather "
           "than after it. Hidden keys stay hidden.");
}

void Definition::ParseArguments() const {
  DOPPIO_ENFORCE(softcap >= 0 && std::isfinite(softcap),
                 "softcap must be finite and not negative, got {}", softcap);
}

void Definition::Check(const Shapes& s) {
  CheckKeys(s);
  if (s.has_input(3)) CheckMask(s);
}

kernels::AttentionPlan Definition::Plan(const Shapes& s) const {
  using kernels::AttentionPlan;
  using kernels::MatrixStack;
  const Shape &q = s.input(0), &k = s.input(1), &v = s.input(2);
  const auto shared = [&](const Shape& x) {
    if (x.rank() == 2) return MatrixStack(x);
    return MatrixStack::Broadcasting(x, q.First(-3).Concat(x.From(-3)))
        .Repeated(q[-3] / std::max<int64_t>(x[-3], 1));
  };
  AttentionPlan plan = {.q = MatrixStack(q),
                        .k = shared(k),
                        .v = shared(v),
                        .y = MatrixStack(q.With(-1, v[-1])),
                        .undefined = AttentionPlan::Undefined::kZeroIfHidden};
  if (causal) plan.causal = align == Alignment::kEnd ? k[-2] - q[-2] : 0;
  if (s.has_input(3)) {
    plan.bias = MatrixStack::Broadcasting(s.input(3), q.With(-1, k[-2]));
    plan.bias_kind = s.dtype(3) == DType::kBool ? AttentionPlan::Bias::kBool
                                                : AttentionPlan::Bias::kAdded;
  }
  if (softcap == 0 || !s.will_run()) return plan;
  const bool caps_mask =
      cap_mask && plan.bias_kind == AttentionPlan::Bias::kAdded;
  if (caps_mask) {
    plan.bias_kind = AttentionPlan::Bias::kOnlyHides;
    plan.operands = {plan.bias};
  }
  plan.formula = kernels::FormulaProgram::ForBlocks(
      s.context(),
      kernels::Expression::Parse(
          fmt::format("{} -> {} * {}", caps_mask ? "s, bias" : "s", softcap,
                      Squashed(*this, caps_mask))),
      s.type(), std::vector<bool>(1 + caps_mask, true));
  return plan;
}

Values Definition::SpellOut(Builder& b) const {
  const SpelledOut forward(b, *this);
  return {
      forward.Cleared(GroupedProduct(b, forward.softmax, b.input(2), false)),
      forward.Cleared(forward.softmax), forward.scores};
}

Values Definition::SpellOutGradients(Builder& b, const Slopes& slopes) const {
  const SpelledOut forward(b, *this);
  const Value k = b.input(1), v = b.input(2), mask = b.input(3);
  const auto plus = [&](Value x, Value term) {
    return term ? b.Formula("a, b -> a + b", {x, term}) : x;
  };
  const Value weights = forward.Cleared(forward.softmax);
  const Value by_logits = b.Op(
      "SoftmaxGradient",
      {weights, plus(GroupedProduct(b, slopes.y, v, true), slopes.weights)},
      {{"axis", -1}});
  Value by_scores = by_logits;
  if (softcap > 0) {
    Values operands = {by_logits, forward.scores};
    if (forward.bias) operands.push_back(forward.bias);
    by_scores = b.Formula(fmt::format("dy, s{} -> t = {}; dy * (1 - t * t)",
                                      forward.bias ? ", bias" : "",
                                      Squashed(*this, forward.bias.id >= 0)),
                          operands);
  }
  const Value by_mask =
      mask ? b.SumLike(cap_mask ? by_scores : by_logits, mask) : Value();
  by_scores = plus(by_scores, slopes.scores);
  return {b.Formula("dq, scale -> dq * scale",
                    {GroupedProduct(b, by_scores, k, false), forward.scale}),
          GroupedSum(b, by_scores, forward.scaled, k),
          GroupedSum(b, weights, slopes.y, v), by_mask};
}

}  // namespace doppio::attention
