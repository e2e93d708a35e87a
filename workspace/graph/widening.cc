#include "doppio/workspace/graph/widening.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio {

bool Widening::Stays(const Node& node, size_t input) const {
  if (!node.InputIs(input, kNarrow)) return false;
  const DType dtype = inference_[node.inputs[input]].type->dtype;
  // A weight does not decide the result's type, and widened it lets the
  // operator stay on its accelerator.
  if (!node.InputIs(input, kVariadic))
    return input == 0 || !IsFloat(dtype) || inference_.DeviceOf(node).is_host();
  return std::all_of(node.inputs.begin() + std::ssize(node.schema().inputs) - 1,
                     node.inputs.end(), [&](Value other) {
                       const TensorType* type = inference_[other].type;
                       return !type || type->dtype == dtype;
                     });
}

std::vector<Node> Widening::Apply(Node& node) {
  std::vector<size_t> widened_inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const TensorType* const type =
        node.inputs[i] ? inference_[node.inputs[i]].type : nullptr;
    if (type && IsNarrow(type->dtype) && !node.works_on_blobs() &&
        !Stays(node, i))
      widened_inputs.push_back(i);
  }
  std::vector<Node> casts;
  for (const size_t i : widened_inputs) {
    Value& input = node.inputs[i];
    const DType wide = Widened(inference_[input].type->dtype);
    if (IsNarrow(wide)) {
      DOPPIO_ENFORCE(!node.Reads(i) || node.control,
                     "input {} is {}, in which nothing is computed; cast it to "
                     "int64 or float64",
                     i, wide);
      continue;
    }
    Value& widened = widened_[input.id];
    if (!widened) {
      widened = graph_.NewValue();
      casts.push_back({&graph_.registry->Get("Cast"),
                       {input},
                       {widened},
                       {{"to", wide}},
                       node.origin});
    }
    input = widened;
  }
  return casts;
}

}  // namespace doppio
