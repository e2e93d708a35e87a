// Einsum.

#include "doppio/operators/einsum/equation.h"
#include "doppio/workspace/onnx/products.h"
#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue Einsum(SourceNode& n) {
  const std::string text = n.String("equation");
  const RankedValues operands = n.Inputs();
  const DType dtype = operands[0]->dtype;
  std::vector<int> ranks;
  for (const RankedValue x : operands) {
    DOPPIO_ENFORCE(x->dtype == dtype, "it has both {} and {} operands", dtype,
                   x->dtype);
    ranks.push_back(x->rank);
  }
  const einsum::Equation equation =
      einsum::ForRanks(einsum::Equation::Parse(text), ranks);
  const auto apply = [&](const RankedValues& x) {
    return Op("Einsum", x, {{"equation", text}},
              {x[0]->dtype, static_cast<int>(equation.result.size())});
  };
  if (IsFloat(dtype)) return apply(operands);
  if (operands.size() == 1)
    return Cast(apply({AtLeast32Bits(operands[0])}), dtype);
  DOPPIO_ENFORCE(operands.size() == 2,
                 "more than two operands of integers are not supported");
  return IntegerProduct(
      operands[0], operands[1],
      [&](RankedValue a, RankedValue b) { return apply({a, b}); });
}

}  // namespace

void AddEinsum(Translations& table) { table.Add("Einsum", Einsum); }

}  // namespace doppio::onnx
