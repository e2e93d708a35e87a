#include "doppio/workspace/graph/incremental_inference.h"

#include <algorithm>
#include <set>
#include <utility>

#include "doppio/core/error.h"

namespace doppio {

IncrementalInference::IncrementalInference(Graph& graph, const Device& device)
    : Inference(graph, {.device = &device, .threads = 1, .optimize = false}),
      mutable_graph_(graph) {}

void IncrementalInference::SetTensor(Value value, const Tensor& tensor) {
  if (tensor.size() > kMostElements) return SetInput(value, tensor.type());
  Blob& blob = tensors_.emplace_back();
  blob.mutable_tensor() = tensor.To(HostMemory());
  SetWeight(value, blob);
}

std::vector<Node> IncrementalInference::Expanded(const Node& node) {
  if (!node.kind->is_composite()) return {node};
  std::vector<Node> others = std::exchange(mutable_graph_.nodes, {node});
  try {
    ExpandComposites(mutable_graph_);
  } catch (...) {
    mutable_graph_.nodes = std::move(others);
    throw;
  }
  return std::exchange(mutable_graph_.nodes, std::move(others));
}

void IncrementalInference::Extend(const Node& node) {
  std::vector<Node> parts = Expanded(node);
  producers_.resize(graph().num_values(), -1);
  for (Node& part : parts) {
    for (size_t i = 0; i < part.inputs.size() && !part.kind->run_on_blobs;
         ++i) {
      if (part.inputs[i] && part.schema().input(i).Is(kValue))
        Evaluate(part.inputs[i]);
    }
    const PreparedOperator* prepared = nullptr;
    try {
      prepared = Infer(part, Purpose::kRun);
    } catch (Error& error) {
      error.AddContext(graph().Place(part));
      throw;
    }
    for (const Value output : part.outputs) {
      if (output) producers_[output.id] = static_cast<int>(steps_.size());
    }
    steps_.push_back({std::move(part), prepared});
  }
}

void IncrementalInference::Evaluate(Value value) {
  const auto is_large = [&](Value v) {
    return v && (*this)[v].type->shape.size() > kMostElements;
  };
  // The steps between the value and those whose elements are there.
  std::set<int> needed;
  for (Values pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if ((*this)[next].blob) continue;
    const int index =
        next.id < std::ssize(producers_) ? producers_[next.id] : -1;
    if (index < 0 || !steps_[index].prepared) return;
    if (!needed.insert(index).second) continue;
    const Node& node = steps_[index].node;
    if (std::ranges::any_of(node.outputs, is_large)) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.Reads(i)) pending.push_back(node.inputs[i]);
    }
  }
  for (const int index : needed) {
    const Node& node = steps_[index].node;
    try {
      Infer(node, Purpose::kValues);
    } catch (Error& error) {
      error.AddContext(graph().Place(node));
      throw;
    }
  }
}

std::optional<Tensor> IncrementalInference::Elements(Value value) {
  Evaluate(value);
  const ValueInfo& info = (*this)[value];
  if (!info.blob) return std::nullopt;
  Tensor elements = info.blob->tensor().To(HostMemory());
  elements.Reshape(info.type->shape);
  return elements;
}

}  // namespace doppio
