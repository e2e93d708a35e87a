#include "doppio/workspace/graph/incremental_inference.h"

#include <algorithm>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/loop_types.h"

namespace doppio {

IncrementalInference::IncrementalInference(Graph& graph, const Device& device)
    : Inference(graph, {.device = &device, .threads = 1, .optimize = false}),
      mutable_graph_(graph),
      device_(device),
      widening_(graph, *this) {}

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
  for (Node& part : Expanded(node)) {
    std::vector<Node> casts;
    try {
      casts = widening_.Apply(part);
    } catch (Error& error) {
      error.AddContext(graph().Place(part));
      throw;
    }
    for (Node& cast : casts) AddStep(std::move(cast));
    AddStep(std::move(part));
  }
}

void IncrementalInference::AddStep(Node node) {
  producers_.resize(graph().num_values(), -1);
  for (size_t i = 0; i < node.inputs.size() && !node.works_on_blobs(); ++i) {
    if (node.inputs[i] && node.InputIs(i, kValue)) Evaluate(node.inputs[i]);
  }
  const PreparedOperator* prepared = nullptr;
  try {
    prepared = Infer(node, Purpose::kRun);
    if (node.control && node.works_on_blobs()) {
      if (node.control->is_loop()) {
        InferLoop(node);
      } else {
        InferIf(node);
      }
    }
  } catch (Error& error) {
    error.AddContext(graph().Place(node));
    throw;
  }
  for (const Value output : node.outputs) {
    if (output) producers_[output.id] = static_cast<int>(steps_.size());
  }
  steps_.push_back({std::move(node), prepared});
}

void IncrementalInference::InferIf(const Node& node) {
  // A branch that refuses these shapes is not the one that a run takes.
  std::deque<RegionInference> branches;
  for (const int region : {0, 1}) {
    try {
      branches.emplace_back(*this, node, region);
    } catch (const Error&) {
      if (region == 1 && branches.empty()) throw;
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const TensorType *a = branches.front().output(i),
                     *b = branches.back().output(i);
    if (node.outputs[i] && a && b && *a == *b) SetInput(node.outputs[i], *a);
  }
}

void IncrementalInference::InferLoop(const Node& node) {
  const ControlFlow& flow = *node.control;
  std::vector<const TensorType*> sequences;
  for (int i = flow.num_carried; i < flow.first_captured(); ++i)
    sequences.push_back((*this)[node.inputs[i]].type);
  if (std::ranges::count(sequences, nullptr) > 0) return;
  const int64_t count = sequences.empty() ? -1 : NumberOfSteps(flow, sequences);
  std::optional<RegionInference> body;
  try {
    body.emplace(*this, node, 0);
  } catch (const Error&) {
    if (count >= 0) throw;
    return;  // A While may take no step.
  }
  for (int i = 0; i < flow.num_carried; ++i) {
    if (!node.inputs[i]) continue;
    const TensorType *before = (*this)[node.inputs[i]].type,
                     *after = body->output(i);
    if (count >= 0 && before && after)
      EnforceCarriedType(flow, i, *before, *after);
    // Then later steps may differ from the first in anything.
    if (count < 0 && (!before || !after || *before != *after)) return;
  }
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    const TensorType* const type = count >= 0 && i < flow.num_carried
                                       ? (*this)[node.inputs[i]].type
                                       : body->output(i);
    if (!node.outputs[i] || !type) continue;
    if (i < flow.num_carried) {
      SetInput(node.outputs[i], *type);
    } else if (count >= 0) {
      SetInput(node.outputs[i],
               {type->dtype, Shape{count}.Concat(type->shape)});
    }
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

RegionInference::RegionInference(IncrementalInference& outside,
                                 const Node& node, int region)
    : graph_(node.control->regions[region].graph),
      outputs_(node.control->regions[region].outputs),
      inference_(graph_, outside.device()) {
  const ControlFlow& flow = *node.control;
  const Values& inputs = flow.regions[region].inputs;
  ExpandComposites(graph_);
  const std::vector<bool> shapes_need = NeededByShapeRules(graph_);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!node.inputs[i] || !outside[node.inputs[i]].type) continue;
    const std::optional<Tensor> elements =
        i >= flow.first_captured() && shapes_need[inputs[i].id]
            ? outside.Elements(node.inputs[i])
            : std::nullopt;
    if (elements) {
      inference_.SetTensor(inputs[i], *elements);
    } else {
      inference_.SetInput(inputs[i],
                          TypeInBody(flow, i, *outside[node.inputs[i]].type));
    }
  }
  InContext(flow.regions[region].name, [&] {
    for (const Node& inside : std::exchange(graph_.nodes, {}))
      inference_.Extend(inside);
  });
}

}  // namespace doppio
