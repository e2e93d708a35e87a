#include "doppio/workspace/onnx/narrow_types.h"

#include <algorithm>
#include <limits>
#include <span>

namespace doppio::onnx {
namespace {

using TypeNames = std::span<const std::string_view>;

// These only move elements, and their operators take any type.
constexpr std::string_view kMoving[] = {
    "Compress", "Concat",    "DepthToSpace", "Flatten", "Gather",
    "Reshape",  "Slice",     "SpaceToDepth", "Split",   "Squeeze",
    "Tile",     "Transpose", "Unsqueeze"};

// The outputs from `first` on have their own type, whatever the inputs are.
constexpr struct {
  std::string_view type;
  size_t first;
} kOfTheirOwnType[] = {{"ArgMax", 0},  {"ArgMin", 0}, {"LayerNormalization", 1},
                       {"NonZero", 0}, {"TopK", 1},   {"Unique", 1}};

// A uint64 is computed as the int64 with the same bits. That is right for
// these,
constexpr std::string_view kModular[] = {"Add",
                                         "BitwiseAnd",
                                         "BitwiseNot",
                                         "BitwiseOr",
                                         "BitwiseXor",
                                         "CenterCropPad",
                                         "CumProd",
                                         "CumSum",
                                         "Einsum",
                                         "Equal",
                                         "GatherElements",
                                         "GatherND",
                                         "MatMul",
                                         "Mul",
                                         "NonZero",
                                         "Pad",
                                         "Pow",
                                         "Expand",
                                         "ReduceProd",
                                         "ReduceSum",
                                         "ReduceSumSquare",
                                         "ReverseSequence",
                                         "Sub",
                                         "TensorScatter",
                                         "Trilu",
                                         "Where"};
// and with its top bit flipped, for these.
constexpr std::string_view kOrdering[] = {
    "ArgMax",    "ArgMin",      "Clip",  "Greater", "GreaterOrEqual",
    "Less",      "LessOrEqual", "Max",   "Min",     "ReduceMax",
    "ReduceMin", "TopK",        "Unique"};

bool IsAmong(std::string_view type, TypeNames names) {
  return std::ranges::count(names, type) > 0;
}

RankedValue TopBit(RankedValue near) {
  return near->graph->Constant(
      Tensor::Scalar(std::numeric_limits<int64_t>::min()));
}

RankedValue FlipTopBit(RankedValue x) {
  return Elementwise("Add", {x, TopBit(x)});
}

// Half of a fits an int64. Twice its quotient is short by one at most.
RankedValue UnsignedQuotient(RankedValue a, RankedValue b) {
  return Formula(
      "a, b, top -> half = a < 0 ? (a + top) / 2 - top / 2 : a / 2; "
      "q = b < 0 ? 0 : half / b * 2; "
      "b == 0 ? 0 : q + (a - q * b + top >= b + top)",
      {a, b, TopBit(a)});
}

// Null unless it takes a formula of its own.
RankedValue UnsignedArithmetic(std::string_view type, SourceNode& n) {
  if (type == "Abs") return n.Input(0);
  if (type == "Sign") return Formula("x -> x != 0", {n.Input(0)});
  if (type == "Div") return UnsignedQuotient(n.Input(0), n.Input(1));
  if (type == "Mod") {
    n.Ignore("fmod");
    return Formula(
        "a, b, q -> b == 0 ? 0 : a - q * b",
        {n.Input(0), n.Input(1), UnsignedQuotient(n.Input(0), n.Input(1))});
  }
  if (type != "BitShift") return nullptr;
  const RankedValue factor =
      Formula("s -> s < 0 || s > 63 ? 0 : pow(2, s)", {n.Input(1)});
  return n.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT"
             ? Elementwise("Mul", {n.Input(0), factor})
             : UnsignedQuotient(n.Input(0), factor);
}

RankedValues TranslateUnsigned(std::string_view type,
                               const Translations::Translation& translate,
                               SourceNode& n) {
  if (const RankedValue y = UnsignedArithmetic(type, n)) return {y};
  const bool only_moves =
      type.starts_with("Scatter") &&
      (!n.Has("reduction") || n.String("reduction") == "none");
  DOPPIO_ENFORCE(
      only_moves || IsAmong(type, kModular) || IsAmong(type, kOrdering),
      "it is not supported for uint64");
  return translate(n);
}

}  // namespace

RankedValues TranslateWidened(std::string_view type,
                              const Translations::Translation& translate,
                              SourceNode& node) {
  RankedValues given = node.given_inputs();
  std::erase(given, nullptr);
  const auto any_input = [&](bool (*test)(RankedValue)) {
    return std::ranges::any_of(given, test);
  };
  if (!any_input([](RankedValue x) { return IsNarrow(x->dtype); }) ||
      (IsAmong(type, kMoving) &&
       !any_input([](RankedValue x) { return x->unrounded != nullptr; })))
    return translate(node);

  const bool is_unsigned =
      any_input([](RankedValue x) { return x->dtype == DType::kUInt64; });
  const bool flips = is_unsigned && IsAmong(type, kOrdering);
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const RankedValue x = node.given_inputs()[i];
    if (!x) continue;
    node.SetInput(i, flips && x->dtype == DType::kUInt64 ? FlipTopBit(Widen(x))
                                                         : Widen(x));
  }
  // No power changes if 2^62 is taken off an exponent that stays above that.
  if (type == "Pow" && given.size() == 2 && given[1]->dtype == DType::kUInt64) {
    node.SetInput(
        1,
        Formula("e -> big = shl(1, 62); e < 0 ? big + bitand(e, big - 1) : e",
                {node.Input(1)}));
  }
  RankedValues results =
      is_unsigned ? TranslateUnsigned(type, translate, node) : translate(node);

  size_t count = results.size();
  for (const auto& row : kOfTheirOwnType) {
    if (row.type == type) count = std::min(count, row.first);
  }
  for (RankedValue& y : std::span(results).first(count)) {
    if (!y) continue;
    const auto like = std::ranges::find(
        given, y->dtype, [](RankedValue x) { return ComputedType(x->dtype); });
    if (like == given.end()) continue;
    // The extreme of no elements is that of the type, so it must saturate.
    if ((type == "ReduceMax" || type == "ReduceMin") &&
        y->dtype == DType::kInt32 && IsNarrow((*like)->dtype))
      y = Cast(y, DType::kFloat32);
    y = Narrow(flips ? FlipTopBit(y) : y, (*like)->dtype);
  }
  return results;
}

}  // namespace doppio::onnx
