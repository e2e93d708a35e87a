#include "doppio/workspace/onnx/imported_weights.h"

#include <set>
#include <string_view>

#include "doppio/workspace/onnx/import.h"

namespace doppio::onnx {

ImportedWeights::ImportedWeights(const file::Model& model,
                                 const Functions& functions,
                                 TensorReader& tensors, ImportedGraph& graph)
    : tensors_(tensors),
      graph_(graph),
      stored_(ListStoredWeights(model, functions, tensors)),
      values_(stored_.size()) {
  ChooseParameters(stored_, tensors);
  for (int i = 0; i < std::ssize(stored_); ++i) {
    const StoredWeight& weight = stored_[i];
    if (!weight.is_blob) continue;
    if (weight.form == StoredWeight::kShare) {
      for (const auto& reader : weight.readers) indices_[reader] = i;
    } else if (weight.node) {
      indices_[{weight.node, -1}] = i;
    } else {
      indices_[{weight.tensor, -1}] = i;
    }
  }
}

RankedValue ImportedWeights::Make(int index) {
  const StoredWeight& weight = stored_[index];
  if (weight.source < 0)
    return values_[index] = graph_.Weight(tensors_.Read(*weight.tensor));
  const RankedValue source = values_[weight.source];
  return values_[index] = source ? graph_.Weight(*source->tensor) : nullptr;
}

RankedValue ImportedWeights::Initializer(const file::Tensor& proto,
                                         bool is_default) {
  const auto found = indices_.find({&proto, -1});
  if (found != indices_.end()) return Make(found->second);
  Tensor tensor = tensors_.Read(proto);
  const DType dtype = tensor.dtype();
  const int rank = tensor.shape().rank();
  const bool is_quantized =
      rank >= 2 && (dtype == DType::kInt8 || dtype == DType::kUInt8);
  const bool is_weight =
      is_default || is_quantized ||
      (IsFloat(dtype) ? rank > 0 : tensor.size() > ImportedGraph::kSmall);
  return is_weight ? graph_.Weight(std::move(tensor))
                   : graph_.Constant(std::move(tensor));
}

RankedValue ImportedWeights::OutputOf(const file::Node& node) {
  const auto found = indices_.find({&node, -1});
  return found == indices_.end() ? nullptr : Make(found->second);
}

RankedValue ImportedWeights::ShareOf(
    const file::Node& node, size_t input,
    const std::function<void(RankedValue, const std::string&)>& name) {
  const auto found = indices_.find({&node, static_cast<int>(input)});
  if (found == indices_.end()) return nullptr;
  const int index = found->second;
  const StoredWeight& weight = stored_[index];
  if (!values_[index] && Make(index))
    name(values_[index], weight.alias.empty() ? weight.name : weight.alias);
  return values_[index];
}

void ImportedWeights::Describe(NetAndWeights& model) const {
  std::set<std::string_view> kept;
  for (const auto& [name, tensor] : model.weights) kept.insert(name);
  for (int i = 0; i < std::ssize(stored_); ++i) {
    if (!values_[i] || !kept.contains(values_[i]->name)) continue;
    const StoredWeight& stored = stored_[i];
    WeightDef& weight = *model.net.add_weight();
    weight.set_name(values_[i]->name);
    weight.set_place(i);
    if (!stored.is_trained) weight.set_kind(WeightDef::FIXED);
    // An earlier run has written the adapter of a quantised weight.
    if (stored.name.ends_with(".lora_A") || stored.name.ends_with(".lora_B"))
      weight.set_kind(WeightDef::ADAPTER);
    if (!stored.alias.empty() && stored.alias != weight.name())
      weight.set_alias(stored.alias);
    if (stored.source >= 0) weight.set_copy_of(values_[stored.source]->name);
    if (stored.form == StoredWeight::kConstant) weight.set_was_constant(true);
  }
}

}  // namespace doppio::onnx
