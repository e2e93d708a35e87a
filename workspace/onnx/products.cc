// Matrix products. Those with weights become layers, which can be tagged.

#include <algorithm>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue MatMul(RankedValue a, RankedValue b) {
  EnforceRank(a, 1);
  EnforceRank(b, 1);
  if (b->tensor && b->rank == 2 && a->rank >= 2) return Op("Dense", {a, b});
  if (a->rank == 1 && b->rank == 1)
    return Squeeze(Op("BatchMatMul", {a, b}), {0});
  const int vectors = (a->rank == 1) + (b->rank == 1);
  return Op("BatchMatMul", {a, b}, {},
            {a->dtype, std::max(a->rank, b->rank) - vectors});
}

RankedValue Gemm(SourceNode& n) {
  const RankedValue a = n.Input(0), b = n.Input(1);
  EnforceRank(a, 2, 2);
  EnforceRank(b, 2, 2);
  n.Ignore("broadcast");
  const double alpha = n.Float("alpha", 1), beta = n.Float("beta", 1);
  const bool trans_a = n.Int("transA", 0), trans_b = n.Int("transB", 0);
  const RankedValue c = n.Optional(2) && beta != 0 ? n.Input(2) : nullptr;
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

void AddProducts(Translations& table) {
  table.Add("Gemm", Gemm);
  table.Add("MatMul",
            [](SourceNode& n) { return MatMul(n.Input(0), n.Input(1)); });
}

}  // namespace doppio::onnx
