// Matrix products. Those with weights become layers, which can be tagged.

#include "doppio/workspace/onnx/products.h"

#include <algorithm>
#include <cmath>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue MatMul(RankedValue a, RankedValue b) {
  EnforceRank(a, 1);
  EnforceRank(b, 1);
  if (!IsFloat(a->dtype)) return IntegerProduct(a, b, MatMul);
  if (const RankedValue y = WeightedValues(a, b)) return y;
  if (b->tensor && b->rank == 2 && a->rank >= 2) return Op("Dense", {a, b});
  return BatchMatMul(a, b);
}

// What a Squeeze has left of a batch of one counts as a row, as in ONNX
// Runtime.
RankedValue AsRows(RankedValue x) {
  if (!x->rank_varies) return x;
  return Op("Flatten", {x}, {{"axis", -1}}, {x->dtype, 2});
}

RankedValue Gemm(SourceNode& n) {
  const RankedValue a = AsRows(n.Input(0)), b = OfFixedRank(n.Input(1));
  EnforceRank(a, 2, 2);
  EnforceRank(b, 2, 2);
  n.Ignore("broadcast");
  const double alpha = n.Float("alpha", 1), beta = n.Float("beta", 1);
  const bool trans_a = n.Int("transA", 0), trans_b = n.Int("transB", 0);
  const RankedValue c =
      n.Optional(2) && beta != 0 ? OfFixedRank(n.Input(2)) : nullptr;
  if (!IsFloat(a->dtype)) {
    const RankedValue y = MatMul(trans_a ? MoveAxis(a, 0, 1) : a,
                                 trans_b ? MoveAxis(b, 0, 1) : b);
    DOPPIO_ENFORCE(alpha == std::round(alpha) && beta == std::round(beta),
                   "for integers, alpha and beta must be whole");
    return Formula(
        "y, alpha, c, beta -> alpha * y + beta * c",
        {y, Scalar(y, alpha), c ? c : Scalar(y, 0), Scalar(y, beta)});
  }
  if (!trans_a && alpha == 1 && beta == 1 && b->tensor && c && c->rank == 1 &&
      c->size == b->tensor->shape()[trans_b ? 0 : 1]) {
    return Op(trans_b ? "FC" : "Dense", {a, b, c});
  }
  RankedValue y =
      Op("MatMul", {a, b}, {{"trans_a", trans_a}, {"trans_b", trans_b}});
  const auto scaled = [](RankedValue x, double scale) {
    return scale == 1 ? x : Op("Scale", {x}, {{"scale", scale}});
  };
  y = scaled(y, alpha);
  return c ? Elementwise("Add", {y, scaled(c, beta)}) : y;
}

}  // namespace

RankedValue IntegerProduct(
    RankedValue a, RankedValue b,
    const std::function<RankedValue(RankedValue, RankedValue)>& product) {
  const int64_t count = (SizeOf(a->dtype) + 1) / 2;
  const auto digit = [](RankedValue x, int64_t i) {
    return Cast(Formula(fmt::format("x -> bitand(shr(x, {}), 65535)", 16 * i),
                        {Cast(x, DType::kInt64)}),
                DType::kFloat64);
  };
  RankedValues terms;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; i + j < count; ++j) {
      terms.push_back(
          Formula(fmt::format("x -> shl(x, {})", 16 * (i + j)),
                  {Cast(product(digit(a, i), digit(b, j)), DType::kInt64)}));
    }
  }
  return Cast(Elementwise("Sum", terms), a->dtype);
}

void AddProducts(Translations& table) {
  table.Add("Gemm", Gemm);
  table.Add("MatMul", [](SourceNode& n) {
    const RankedValue a = n.Input(0), b = n.Input(1);
    if (a->rank_varies && a->rank > 0 && IsFloat(a->dtype) && b->tensor &&
        b->rank == 2)
      return WithVaryingRank(Op("Dense", {a, b}));
    return MatMul(OfFixedRank(a), OfFixedRank(b));
  });
  table.Allow(Translations::kAnyRank, {"Gemm", "MatMul"});
}

}  // namespace doppio::onnx
