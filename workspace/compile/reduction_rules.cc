// Sums, extremes, running totals and softmax.

#include <algorithm>

#include "doppio/workspace/compile/rules.h"

namespace doppio::codegen {
namespace {

// A position in X, as one in the result and one among its terms.
struct ReducedIndex {
  // `kept` is X's shape with 1 for each axis that is reduced.
  ReducedIndex(const Emitter& e, const Shape& x, const Shape& kept)
      : all(e.Over(x)), result(all), shape(kept) {
    for (int i = 0; i < x.rank(); ++i) {
      if (kept[i] == x[i]) continue;
      terms.push_back(std::exchange(result[i], 0));
      count *= static_cast<double>(x[i]);
    }
  }

  Index all, result, terms;
  Shape shape;
  double count = 1;
};

// By the argument `axes`, or else over all.
ReducedIndex OverAxes(const Site& s, const Shape& x) {
  Shape kept = x;
  const Argument* const axes = s.node.FindArg("axes");
  if (axes && !axes->ints().empty()) {
    for (const int64_t axis : axes->ints()) kept = kept.With(axis, 1);
  } else {
    for (int axis = 0; axis < x.rank(); ++axis) kept = kept.With(axis, 1);
  }
  return {s, x, kept};
}

Expr MeanOf(const Site& s, Expr sum, double count) {
  return s.p.Apply(Function::kDiv,
                   {sum, s.p.Number(sum->dtype, std::max(count, 1.0))});
}

void LowerReduction(const Site& s) {
  const std::string& type = s.type();
  const auto is_set = [&](const char* name) {
    return s.node.FindArg(name) && s.node.Int(name);
  };
  const ReducedIndex at = OverAxes(s, s.shape(0));
  Expr term = s.Read(s.in(0), at.all);
  if (type == "ReduceL1" || (type == "LpNorm" && s.node.Int("p") == 1)) {
    term = s.p.Apply(Function::kAbs, {term});
  } else if (HasWord("ReduceL2 SumSqrElements LpNorm", type)) {
    term = s.p.Apply(Function::kMul, {term, term});
  }
  Expr y = s.p.Reduce(type == "ReduceMax"    ? Function::kMax
                      : type == "ReduceMin"  ? Function::kMin
                      : type == "ReduceProd" ? Function::kMul
                                             : Function::kAdd,
                      AxesOf(at.terms), term);
  if (HasWord("ReduceMean AveragedLoss", type) || is_set("average"))
    y = MeanOf(s, y, at.count);
  if (type == "ReduceL2") y = s.p.Apply(Function::kSqrt, {y});
  s.Write(s.out(0).As(at.shape), at.result, y);
}

void LowerSumLike(const Site& s) {
  Shape kept = s.shape(1);
  while (kept.rank() < s.shape(0).rank()) kept = Shape{1}.Concat(kept);
  const ReducedIndex at(s, s.shape(0), kept);
  s.Write(s.out(0), at.result, s.p.Sum(at.terms, s.Read(s.in(0), at.all)));
}

void LowerSumGradient(const Site& s) {
  const ReducedIndex at = OverAxes(s, s.shape(1));
  const Expr dy = s.Read(s.in(0).As(at.shape), at.all);
  s.Write(s.out(0), at.all,
          s.type() == "ReduceMeanGradient" ? MeanOf(s, dy, at.count) : dy);
}

void LowerArgExtreme(const Site& s) {
  const Operand x = s.in(0).As(AroundAxis(s.shape(0), s.node.Int("axis")));
  const Operand first = FirstExtremes(
      s, x, s.type() == "ArgMax" ? Function::kMax : Function::kMin);
  s.Copy(first, s.out(0));
}

void LowerCumulative(const Site& s) {
  const Shape lines = AroundAxis(s.shape(0), s.node.Int("axis"));
  const Function function =
      s.type() == "CumSum" ? Function::kAdd : Function::kMul;
  const Operand x = s.in(0).As(lines), y = s.out(0).As(lines);
  // A long float32 sum would drift.
  const DType wide = IsFloat(x.dtype()) ? DType::kFloat64 : x.dtype();
  const Operand total = s.Temporary("total", {wide, lines.With(1, 1)});
  s.Fill(total, s.p.Identity(function, wide));
  s.ForEach({lines[1]}, [&](const Emitter& e, const Index& step) {
    const Index loops = e.Over(total.shape());
    const Index at = {loops[0],
                      s.node.Int("reverse") ? lines[1] - 1 - step[0] : step[0],
                      loops[2]};
    const Expr before = e.Read(total, at),
               after =
                   e.p.Apply(function, {before, e.p.Cast(e.Read(x, at), wide)});
    e.Write(loops, {{e.Read(y, at), s.node.Int("exclusive") ? before : after},
                    {before, after}});
  });
}

void LowerSoftmax(const Site& s) {
  const int64_t axis = s.node.Int("axis");
  const Shape rows = {s.shape(0).First(axis).size(),
                      s.shape(0).From(axis).size()};
  const Operand x = s.in(0).As(rows), y = s.out(0).As(rows);
  const Operand most = ReduceRows(s, "max", Function::kMax, x);
  const Index at = s.Over(rows);
  const Expr shifted =
      s.p.Apply(Function::kSub, {s.Read(x, at), s.Read(most, at)});
  const Operand powers =
      s.Compute("exp", rows, at, s.p.Apply(Function::kExp, {shifted}));
  const Expr total = s.Read(ReduceRows(s, "total", Function::kAdd, powers), at);
  s.Write(y, at,
          s.type() == "Softmax"
              ? s.p.Formula("e, total -> e * (1 / total)",
                            {s.Read(powers, at), total})
              : s.p.Formula("x, total -> x - log(total)", {shifted, total}));
}

}  // namespace

Shape AroundAxis(const Shape& x, int64_t given) {
  const int axis = x.Axis(given);
  return {x.First(axis).size(), x[axis], x.From(axis + 1).size()};
}

Operand ReduceRows(const Emitter& e, std::string_view role, Function function,
                   const Operand& x) {
  const ReducedIndex at(e, x.shape(), x.shape().With(1, 1));
  return e.Compute(role, at.shape, at.result,
                   e.p.Reduce(function, AxesOf(at.terms), e.Read(x, at.all)));
}

Operand FirstExtremes(const Emitter& e, const Operand& x, Function function) {
  const Operand extreme = ReduceRows(e, "extreme", function, x);
  const ReducedIndex at(e, x.shape(), extreme.shape());
  const Expr wins = e.p.Formula("x, extreme -> x == extreme || x != x",
                                {e.Read(x, at.all), e.Read(extreme, at.all)});
  const Expr place = e.p.Apply(
      Function::kSelect,
      {wins, e.p.Position(at.all[1]), e.p.Position(x.shape()[1] - 1)});
  return e.Compute("first", at.shape, at.result,
                   e.p.Reduce(Function::kMin, AxesOf(at.terms), place));
}

Rules ReductionRules() {
  static constexpr Rule kRules[] = {
      {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 "
       "SumElements SumSqrElements AveragedLoss LpNorm",
       LowerReduction},
      {"SumLike", LowerSumLike},
      {"ReduceSumGradient ReduceMeanGradient", LowerSumGradient},
      {"ArgMax ArgMin", LowerArgExtreme},
      {"CumSum CumProd", LowerCumulative},
      {"Softmax LogSoftmax", LowerSoftmax}};
  return kRules;
}

}  // namespace doppio::codegen
