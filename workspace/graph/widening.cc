#include "doppio/workspace/graph/widening.h"

#include "doppio/core/error.h"

namespace doppio {

bool Widening::MixesTypes(const Node& node) const {
  const TensorType* before = nullptr;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i] || !node.InputIs(i, kVariadic)) continue;
    const TensorType* const type = inference_[node.inputs[i]].type;
    if (!type) continue;
    if (before && before->dtype != type->dtype) return true;
    before = type;
  }
  return false;
}

bool Widening::Stays(const Node& node, size_t input, bool mixes_types) const {
  if (!node.InputIs(input, kNarrow)) return false;
  if (node.InputIs(input, kVariadic)) return !mixes_types;
  // A weight does not decide the result's type, and widened it lets the
  // operator stay on its accelerator.
  return input == 0 || !IsFloat(inference_[node.inputs[input]].type->dtype) ||
         inference_.DeviceOf(node).is_host();
}

std::vector<Node> Widening::Apply(Node& node) {
  if (node.works_on_blobs()) return {};
  const bool mixes_types = MixesTypes(node);
  std::vector<size_t> widened_inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const TensorType* const type =
        node.inputs[i] ? inference_[node.inputs[i]].type : nullptr;
    if (type && IsNarrow(type->dtype) && !Stays(node, i, mixes_types))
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
