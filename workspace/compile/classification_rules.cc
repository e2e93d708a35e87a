// Labels, and the categorical distribution.

#include <limits>

#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// [rows, classes]
Shape RowsOf(const Shape& x) { return {x.First(-1).size(), x[-1]}; }

Operand CheckedLabels(const Site& s, int input, int64_t classes) {
  return CheckedIndices(s, s.in(input), classes, false, "a label").Flat();
}

// The element of a row of x that its label names.
Expr Labelled(const Site& s, const Operand& x, const Operand& labels,
              const Affine& row) {
  return s.p.Load(x.buffer, x.At({row, 0}), s.Read(labels, {row}), 1);
}

void LowerPickLabels(const Site& s) {
  const Operand x = s.in(0).As(RowsOf(s.shape(0)));
  const Affine row = s.Over(x.shape()[0]);
  const Expr picked = Labelled(s, x, CheckedLabels(s, 1, x.shape()[1]), row);
  s.Write(s.out(0).Flat(), {row}, picked);
}

// Zeros, but for value(row) at each row's label.
void SpreadToLabels(const Site& s, int input,
                    const std::function<Expr(const Affine&)>& value) {
  const Operand y = s.out(0).As(RowsOf(s.out_shape(0)));
  const Operand labels = CheckedLabels(s, input, y.shape()[1]);
  const Affine row = s.Over(y.shape()[0]);
  s.Fill(y, s.p.Number(y.dtype(), 0));
  s.Write({row}, {{Labelled(s, y, labels, row), value(row)}});
}

void LowerPickLabelsGradient(const Site& s) {
  SpreadToLabels(
      s, 1, [&](const Affine& row) { return s.Read(s.in(0).Flat(), {row}); });
}

void LowerOneHot(const Site& s) {
  SpreadToLabels(s, 0,
                 [&](const Affine&) { return s.p.Number(DType::kFloat32, 1); });
}

void LowerAccuracy(const Site& s) {
  const Operand x = s.in(0).As(RowsOf(s.shape(0)));
  const Operand labels = CheckedLabels(s, 1, x.shape()[1]);
  const Index at = s.Over(x.shape()), row = {at[0]};
  const Expr is_earlier =
      s.p.Apply(Function::kLess, {s.p.Position(at[1]), s.Read(labels, row)});
  const Expr is_beaten =
      s.p.Formula("x, own, is_earlier -> is_earlier ? x < own : x <= own",
                  {s.Read(x, at), Labelled(s, x, labels, at[0]), is_earlier});
  const Operand beaten =
      s.Compute("beaten", labels.shape(), row,
                s.p.Sum({at[1]}, s.p.Cast(is_beaten, DType::kInt64)));
  const Expr right =
      s.p.Formula("beaten, classes, k -> beaten > 0 && classes - beaten < k",
                  {s.Read(beaten, row), s.p.Position(x.shape()[1]),
                   s.p.Integer(DType::kInt64, s.node.Int("top_k"))});
  s.Write(s.out(0), {},
          s.p.Formula("right, rows -> right / rows",
                      {s.p.Cast(s.p.Sum(row, right), x.dtype()),
                       s.p.Position(x.shape()[0])}));
}

void LowerClassLabels(const Site& s) {
  const Shape rows = s.shape(0).First(-1);
  const int64_t length = rows.rank() > 0 ? rows[-1] : 1,
                shift = std::min(s.node.Int("shift"), length);
  const Shape lines = {length > 0 ? rows.size() / length : 0, length};
  // Labels of float32 need no float64, which small processors lack.
  const DType type = s.dtype(1) == DType::kFloat32 || SizeOf(s.dtype(1)) < 4
                         ? DType::kFloat32
                         : DType::kFloat64;
  const Expr ignored = s.p.Number(type, s.node.Float("ignore"));
  const Operand labels = s.Temporary("labels", {type, lines});
  if (shift > 0) s.Fill(labels, ignored);
  Index at = s.Over(lines.With(1, length - shift));
  s.Write(labels, at, s.Read(s.in(1).As(lines), {at[0], at[1] + shift}));
  at = s.Over(lines);
  const std::vector<Expr> terms = {s.Read(labels, at), ignored,
                                   s.p.Position(s.shape(0)[-1])};
  s.FailIf(at,
           s.p.Formula("y, ignored, n -> !(y == ignored || (y >= 0 && y < n && "
                       "y == floor(y)))",
                       terms),
           fmt::format("a label is none of the {} classes", s.shape(0)[-1]));
  for (const int i : {0, 1}) {
    if (!s.wants(i)) continue;
    s.Write(s.out(i).As(lines), at,
            s.p.Formula(i == 0 ? "y, ignored, n -> y == ignored ? 0 : y"
                               : "y, ignored, n -> y != ignored",
                        terms));
  }
}

// The logits as [rows, actions], with -inf for a forbidden action.
Operand AllowedLogits(const Site& s, int mask) {
  const Operand x = s.in(0).As(RowsOf(s.shape(0)));
  const Index at = s.Over(x.shape());
  const Expr allowed =
      s.has(mask) ? s.p.Cast(s.Read(s.in(mask).As(x.shape()), at), DType::kBool)
                  : s.p.Number(DType::kBool, 1);
  s.FailIf(at,
           s.p.Formula("x, allowed -> allowed && !(abs(x) < inf)",
                       {s.Read(x, at), allowed}),
           "the logit of an allowed action is not finite");
  const Operand logits =
      s.Compute("logits", x.shape(), at,
                s.p.Formula("x, allowed -> allowed ? x : -inf",
                            {s.Read(x, at), allowed}));
  const Expr most =
      s.p.Reduce(Function::kMax, at[1].axes(), s.Read(logits, at));
  if (s.has(mask))
    s.FailIf({at[0]}, s.p.Formula("most -> most == -inf", {most}),
             "a row of the mask allows no action");
  return logits;
}

void LowerCategoricalMode(const Site& s) {
  const Operand first = FirstExtremes(s, AllowedLogits(s, 1), Function::kMax);
  s.Copy(first, s.out(0));
}

void LowerCategoricalProbs(const Site& s) {
  const bool picks = s.type() == "CategoricalLogProb";
  const Operand x = AllowedLogits(s, picks ? 2 : 1);
  const Index at = s.Over(x.shape());
  const Expr most = s.Read(ReduceRows(s, "max", Function::kMax, x), at);
  const Operand weights =
      s.Compute("weights", x.shape(), at,
                s.p.Formula("x, most -> x - most > -50 ? exp(x - most) : 0",
                            {s.Read(x, at), most}));
  const Expr total =
      s.Read(ReduceRows(s, "total", Function::kAdd, weights), at);
  const auto logarithm = [&](Expr logit) {
    const double lowest = x.dtype() == DType::kFloat32
                              ? std::numeric_limits<float>::lowest()
                              : std::numeric_limits<double>::lowest();
    return s.p.Formula(
        "x, most, total, lowest -> x == -inf ? 0 : max(x - most - log(total), "
        "lowest)",
        {logit, most, total, s.p.Number(x.dtype(), lowest)});
  };
  if (picks) {
    const Operand actions =
        CheckedIndices(s, s.in(1), x.shape()[1], false, "an action");
    const Expr logit = Labelled(s, x, actions.Flat(), at[0]);
    s.FailIf({at[0]}, s.p.Formula("x -> x == -inf", {logit}),
             "the mask forbids an action");
    return s.Write(s.out(0).Flat(), {at[0]}, logarithm(logit));
  }
  if (s.wants(0))
    s.Write(s.out(0).As(x.shape()), at,
            s.p.Apply(Function::kDiv, {s.Read(weights, at), total}));
  if (s.wants(1)) s.Write(s.out(1).As(x.shape()), at, logarithm(s.Read(x, at)));
}

}  // namespace

Rules ClassificationRules() {
  static constexpr Rule kRules[] = {
      {"PickLabels", LowerPickLabels},
      {"PickLabelsGradient", LowerPickLabelsGradient},
      {"OneHot", LowerOneHot},
      {"Accuracy", LowerAccuracy},
      {"ClassLabels", LowerClassLabels},
      {"CategoricalMode", LowerCategoricalMode},
      {"CategoricalProbs CategoricalLogProb", LowerCategoricalProbs}};
  return kRules;
}

}  // namespace doppio::codegen
