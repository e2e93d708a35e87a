// Formulas, casts, masks and the checks of elements.

#include <algorithm>
#include <bit>

#include "doppio/core/error.h"
#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

void FailOnDivisionByZero(const Site& s, const Index& at,
                          const std::vector<Expr>& results) {
  for (const Expr term : TermsOf(results)) {
    if (term->kind != Term::kApply || IsFloat(term->dtype)) continue;
    const Function f = term->function;
    if (f != Function::kDiv && f != Function::kFmod && f != Function::kPow)
      continue;
    const Expr divisor = term->operands[1];
    if (divisor->kind == Term::kConstant && divisor->bits > 0) continue;
    s.FailIf(at,
             s.p.Formula(f == Function::kPow ? "a, b -> a == 0 && b < 0"
                                             : "a, b -> b == 0",
                         term->operands),
             "integer division by zero");
  }
}

void LowerFormula(const Site& s) {
  Shape shape;
  for (int i = 0; i < s.num_inputs(); ++i) shape = Broadcast(shape, s.shape(i));
  const Index at = s.Over(shape);
  std::vector<Expr> inputs, values;
  for (int i = 0; i < s.num_inputs(); ++i)
    inputs.push_back(s.Read(s.in(i), at));
  const std::vector<Expr> results =
      s.p.Formula(kernels::Expression::Parse(s.node.Text("formula")), inputs);
  std::vector<Store> stores;
  for (int i = 0; i < s.num_outputs(); ++i) {
    if (!s.wants(i)) continue;
    stores.push_back({s.Read(s.out(i), at), results[i]});
    values.push_back(results[i]);
  }
  FailOnDivisionByZero(s, at, values);
  s.Write(at, std::move(stores));
}

void LowerCast(const Site& s) {
  if (s.type() == "CastGradient" && !IsFloat(s.dtype(0)))
    return s.Fill(s.out(0), s.p.Number(s.dtype(1), 0));
  // A narrow float is held as float32, so the rounding would be lost.
  const DType to = s.out_type(0).dtype;
  DOPPIO_ENFORCE(to == s.out(0).dtype(), "compiled code has no {}", to);
  s.Copy(s.in(0), s.out(0));
}

void LowerBroadcast(const Site& s) {
  const Index at = s.Over(s.out_shape(0));
  s.Write(s.out(0), at, s.Read(s.in(0), at));
}

// Of a number that the net computes, or else it has been folded.
void LowerFill(const Site& s) {
  s.Fill(s.out(0), s.Read(s.in(s.num_inputs() - 1).As({}), {}));
}

void LowerMod(const Site& s) {
  const Index at = s.Over(s.shape(0));
  const DType type = s.dtype(0);
  s.Write(s.out(0), at,
          s.p.Formula(
              "x, d, follows -> r = fmod(x, d); follows && r != 0 && (r < 0) "
              "!= (d < 0) ? r + d : r",
              {s.Read(s.in(0), at), s.p.Integer(type, s.node.Int("divisor")),
               s.p.Number(type, s.node.Int("sign_follow_divisor") != 0)}));
}

void LowerAffineChannel(const Site& s) {
  const Index at = s.Over(s.shape(0));
  const Index channel = {s.node.Text("order") == "NHWC" ? at.back() : at[1]};
  s.Write(s.out(0), at,
          Activated(s, s.p.Formula("x, s, b -> x * s + b",
                                   {s.Read(s.in(0), at),
                                    s.Read(s.in(1).Flat(), channel),
                                    s.Read(s.in(2).Flat(), channel)})));
}

void WriteKept(const Site& s, const Operand& mask) {
  const double ratio = s.node.Float("ratio");
  const Index at = s.Over(s.shape(0));
  s.Write(
      s.out(0), at,
      s.p.Formula("x, kept, scale -> x * (kept * scale)",
                  {s.Read(s.in(0), at), s.Read(mask, at),
                   s.p.Number(s.dtype(0), ratio < 1 ? 1 / (1 - ratio) : 0)}));
}

void LowerDropout(const Site& s) {
  if (s.node.Int("is_test"))
    return s.Fill(s.out(1), s.p.Number(DType::kBool, 1));
  const Operand mask =
      s.wants(1) ? s.out(1) : s.Temporary("mask", {DType::kBool, s.shape(0)});
  const Operand state = s.RandomState();
  s.Call("draw_mask", {DType::kBool},
         {{state.buffer, state.offset},
          {.number = s.p.Integer(DType::kUInt64,
                                 std::bit_cast<int64_t>(s.node.random_stream))},
          {.number = s.p.Number(DType::kFloat64, s.node.Float("ratio"))},
          s.Count(mask.size()),
          {mask.buffer, mask.offset, true}});
  if (s.wants(0)) WriteKept(s, mask);
}

void LowerDropoutGradient(const Site& s) { WriteKept(s, s.in(1)); }

// The lengths as int32. Fails unless they are in [0, most].
Operand CheckedLengths(const Site& s, int64_t most) {
  return CheckedIndices(s, s.in(1), most + 1, false, "a length");
}

void LowerSequenceMask(const Site& s) {
  const Index at = s.Over(s.out_shape(0));
  const Expr length = s.has(1)
                          ? s.Read(CheckedLengths(s, s.shape(0)[0]), {at[1]})
                          : s.p.Position(s.shape(0)[0]);
  s.Write(s.out(0), at,
          s.p.Apply(Function::kLess, {s.p.Position(at[0]), length}));
}

void LowerMaskLengths(const Site& s) {
  const Shape& x = s.shape(0);
  const bool front = s.node.Int("front");
  const int64_t count = s.node.Int("num_reduce_dim"),
                cut = front ? count : x.rank() - count;
  const Shape matrix = {x.First(cut).size(), x.From(cut).size()};
  const Index at = s.Over(matrix);
  const Expr length =
      s.has(1) ? s.Read(CheckedLengths(s, matrix[!front]).Flat(), {at[front]})
               : s.p.Position(matrix[!front]);
  const std::string_view statistic = s.node.Text("statistic");
  s.Write(s.out(0).As(matrix), at,
          s.p.Formula(
              statistic == "sum"    ? "x, counts, n -> counts ? x : 0"
              : statistic == "mean" ? "x, counts, n -> counts ? x / n : 0"
                                    : "x, counts, n -> counts ? x : -inf",
              {s.Read(s.in(0).As(matrix), at),
               s.p.Apply(Function::kLess, {s.p.Position(at[!front]), length}),
               length}));
}

void LowerEnforceFinite(const Site& s) {
  // x * 0 is 0 or NaN, and its sum takes whole vectors.
  const Index at = s.Over(s.shape(0));
  s.FailIf({}, s.p.Sum(at, s.p.Formula("x -> x * 0", {s.Read(s.in(0), at)})),
           "a number is not finite");
}

void LowerEnforceRange(const Site& s) {
  const Index at = s.Over(s.shape(0));
  s.FailIf(at,
           s.p.Formula("x, least, most -> !(least <= x && x <= most)",
                       {s.Read(s.in(0), at), s.Read(s.in(1).As({}), {}),
                        s.Read(s.in(2).As({}), {})}),
           fmt::format("{} is out of range", s.node.Text("what")));
  s.SetOutput(0, s.in(0));
}

}  // namespace

Expr Activated(const Site& s, Expr x) {
  const std::string_view name = s.node.Text("activation");
  if (name.empty() || name == "none") return x;
  return s.p.Formula(fmt::format("x -> {}(x)", name), {x});
}

Rules ElementwiseRules() {
  static constexpr Rule kRules[] = {{"Formula", LowerFormula},
                                    {"Cast CastLike CastGradient", LowerCast},
                                    {"Expand ExpandLike", LowerBroadcast},
                                    {"Fill", LowerFill},
                                    {"Mod", LowerMod},
                                    {"AffineChannel", LowerAffineChannel},
                                    {"Dropout", LowerDropout},
                                    {"DropoutGrad", LowerDropoutGradient},
                                    {"SequenceMask", LowerSequenceMask},
                                    {"MaskLengths", LowerMaskLengths},
                                    {"EnforceFinite", LowerEnforceFinite},
                                    {"EnforceRange", LowerEnforceRange}};
  return kRules;
}

}  // namespace doppio::codegen
