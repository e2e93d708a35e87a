#include "doppio/workspace/executor/fold_inverse.h"

#include <vector>

#include "doppio/operators/kernels/copy.h"

namespace doppio::executor {
namespace {

using kernels::CopyAxis;
using kernels::CopyPlan;

// Each of these gives, for each input, the copy from the result to it.

std::vector<CopyPlan> UndoTranspose(const Node& node, const TensorType& x,
                                    const Shape& y) {
  const Argument* const axes = node.args.Find("axes");
  const std::vector<int64_t> from = kernels::StridesOf(y),
                             to = kernels::StridesOf(x.shape);
  std::vector<CopyAxis> loops(y.rank());
  for (int i = 0; i < y.rank(); ++i) {
    const int axis = x.shape.Axis(
        axes && !axes->ints().empty() ? axes->ints()[i] : y.rank() - 1 - i);
    loops[axis] = {y[i], from[i], to[axis]};
  }
  return {CopyPlan(x.dtype, loops)};
}

std::vector<CopyPlan> UndoConcat(std::span<const FoldedInput> inputs,
                                 const Shape& y) {
  const Shape& first = inputs[0].type->shape;
  if (first.rank() != y.rank() || first == y) return {};
  int axis = 0;
  while (first[axis] == y[axis]) ++axis;
  std::vector<CopyPlan> copies;
  int64_t offset = 0;
  for (const FoldedInput& input : inputs) {
    const int64_t width = input.type->shape.From(axis).size();
    copies.push_back(
        {input.type->dtype,
         {{y.First(axis).size(), y.From(axis).size(), width}, {width, 1, 1}},
         offset});
    offset += width;
  }
  return copies;
}

}  // namespace

void DropMovedInputs(const Node& node, std::span<const FoldedInput> inputs,
                     const std::shared_ptr<const Blob>& result) {
  const TensorType& y = result->type();
  if (y.shape.size() == 0) return;
  for (const FoldedInput& input : inputs) {
    if (!input.blob || input.type->dtype != y.dtype) return;
  }
  std::vector<CopyPlan> copies;
  if (node.type() == "Transpose")
    copies = UndoTranspose(node, *inputs[0].type, y.shape);
  if (node.type() == "Concat") copies = UndoConcat(inputs, y.shape);
  for (size_t i = 0; i < copies.size(); ++i) {
    inputs[i].blob->Drop([result, copy = copies[i]](void* elements) {
      const Blob::Loan loan(*result);
      kernels::cpu::Copy({}, copy, loan.tensor().raw(), elements);
    });
  }
}

}  // namespace doppio::executor
