// Einsum.

#include "doppio/operators/einsum/equation.h"
#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

RankedValue Einsum(SourceNode& n) {
  const std::string text = n.String("equation");
  RankedValues operands = n.Inputs();
  const DType dtype = operands[0]->dtype;
  // There is no matrix product of integers.
  const bool converts = !IsFloat(dtype) && operands.size() > 1;
  std::vector<int> ranks;
  for (RankedValue& x : operands) {
    DOPPIO_ENFORCE(x->dtype == dtype, "it has both {} and {} operands", dtype,
                   x->dtype);
    if (converts) {
      x = Cast(x, DType::kFloat64);
    } else if (SizeOf(dtype) == 1) {
      x = Cast(x, DType::kInt32);
    }
    ranks.push_back(x->rank);
  }
  const einsum::Equation equation =
      einsum::ForRanks(einsum::Equation::Parse(text), ranks);
  const RankedValue y =
      Op("Einsum", operands, {{"equation", text}},
         {operands[0]->dtype, static_cast<int>(equation.result.size())});
  // By way of int64, narrow results wrap around.
  return Cast(converts ? Cast(y, DType::kInt64) : y, dtype);
}

}  // namespace

void AddEinsum(Translations& table) { table.Add("Einsum", Einsum); }

}  // namespace doppio::onnx
