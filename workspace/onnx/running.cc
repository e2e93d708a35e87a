// Running sums and products, sorting, determinants, remainders and bits.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue RunningTotal(const char* type, SourceNode& n) {
  const RankedValue x = n.Input(0), axis = n.Input(1);
  EnforceRank(x, 1);
  DOPPIO_ENFORCE(axis->size < 0 || axis->size == 1,
                 "the axis must be one number, got {}", axis->size);
  const auto along = [&](RankedValue lines, int64_t k) {
    return Cast(Op(type, {AtLeast32Bits(lines)},
                   {{"axis", k},
                    {"exclusive", n.Int("exclusive", 0) != 0},
                    {"reverse", n.Int("reverse", 0) != 0}}),
                x->dtype);
  };
  if (axis->is_constant()) return along(x, Axis(IntsOf(axis)[0], x->rank));
  return Op("ResizeLike", {along(AroundAxis(x, axis), 1), x}, {}, *x);
}

RankedValues DistinctValues(SourceNode& n) {
  const RankedValue x = AtLeast32Bits(n.Input(0));
  Arguments args = {{"sorted", n.Int("sorted", 1) != 0}};
  if (n.Has("axis")) args.Set({"axis", Axis(n.Int("axis"), x->rank)});
  const RankedType list = {DType::kInt64, 1};
  const RankedValues y = n.graph().Emit(
      "Unique", {x}, args,
      {{x->dtype, n.Has("axis") ? x->rank : 1}, list, list, list});
  return {Cast(y[0], n.Input(0)->dtype), y[2], y[1], y[3]};
}

RankedValue ReverseSequences(SourceNode& n) {
  EnforceRank(n.Input(0), 2);
  EnforceRank(n.Input(1), 1, 1);
  const int64_t batch = n.Int("batch_axis", 1), time = n.Int("time_axis", 0);
  DOPPIO_ENFORCE((batch == 0 && time == 1) || (batch == 1 && time == 0),
                 "batch_axis and time_axis must be 0 and 1 in some order, got "
                 "{} and {}",
                 batch, time);
  const RankedValue x = MoveAxis(n.Input(0), batch, 0);
  // A length that is too large or negative gives an index that Gather refuses.
  const RankedValue steps = Formula(
      "t, length -> length < 0 ? length : t < length ? length - 1 - t : t",
      {Indices(Extent(x, 1)), Along(Cast(n.Input(1), DType::kInt64), 0, 2)});
  return MoveAxis(Op("Gather", {x, steps}, {{"axis", 1}, {"match_outer", 1}}),
                  0, batch);
}

RankedValue Determinant(SourceNode& n) {
  const RankedValue x = n.Input(0);
  EnforceRank(x, 2);
  DOPPIO_ENFORCE(IsFloat(x->dtype), "it takes floats, got {}", x->dtype);
  return Op("Det", {x}, {}, {x->dtype, x->rank - 2});
}

RankedValue Remainder(SourceNode& n) {
  return Formula(n.Int("fmod", 0) ? "a, b -> fmod(a, b)"
                                  : "a, b -> r = fmod(a, b); "
                                    "r != 0 && (r < 0) != (b < 0) ? r + b : r",
                 {n.Input(0), n.Input(1)});
}

RankedValue OnBits(std::string_view formula, const RankedValues& inputs) {
  const DType dtype = inputs[0]->dtype;
  DOPPIO_ENFORCE(!IsFloat(dtype) && dtype != DType::kBool,
                 "it takes integers, got {}", dtype);
  return Formula(formula, inputs);
}

RankedValue ShiftBits(SourceNode& n) {
  DOPPIO_ENFORCE(n.Has("direction"), "it needs a direction");
  return OnBits(n.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT"
                    ? "a, b -> shl(a, b)"
                    : "a, b -> shr(a, b)",
                {n.Input(0), n.Input(1)});
}

}  // namespace

void AddRunning(Translations& table) {
  for (const char* type : {"CumProd", "CumSum"})
    table.Add(type, [type](SourceNode& n) { return RunningTotal(type, n); });
  for (const auto& row : {std::pair("BitwiseAnd", "a, b -> bitand(a, b)"),
                          std::pair("BitwiseOr", "a, b -> bitor(a, b)"),
                          std::pair("BitwiseXor", "a, b -> bitxor(a, b)")}) {
    table.Add(row.first, [formula = row.second](SourceNode& n) {
      return OnBits(formula, {n.Input(0), n.Input(1)});
    });
  }
  table.Add("BitwiseNot", [](SourceNode& n) {
    return OnBits("a -> bitnot(a)", {n.Input(0)});
  });
  table.Add("BitShift", ShiftBits);
  table.Add("Det", Determinant);
  table.Add("Mod", Remainder);
  table.Add("ReverseSequence", ReverseSequences);
  table.Add("Unique", DistinctValues);
}

}  // namespace doppio::onnx
