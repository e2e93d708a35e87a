#ifndef DOPPIO_WORKSPACE_GRAPH_INCREMENTAL_INFERENCE_H_
#define DOPPIO_WORKSPACE_GRAPH_INCREMENTAL_INFERENCE_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "doppio/workspace/graph/inference.h"
#include "doppio/workspace/graph/widening.h"

namespace doppio {

// An inference for code that writes or examines a graph without running it. It
// takes one node at a time, composite or not. It computes elements only when a
// shape rule or the caller asks for them, and only of small tensors.
class IncrementalInference : public Inference {
 public:
  // Tensors with more elements are neither read nor computed.
  static constexpr int64_t kMostElements = 1 << 14;

  // A node that was given, or a part of its expansion.
  struct Step {
    Node node;
    const PreparedOperator* prepared;  // Null if its outputs are unknown.
  };

  // Both must outlive it. Expansions add unnamed values to the graph.
  IncrementalInference(Graph& graph, const Device& device);

  // Describes a value that no node writes. A small tensor is copied, and of a
  // large one only the type is kept.
  void SetTensor(Value value, const Tensor& tensor);

  // Infers the outputs of a node, which need not stay in the graph. Throws,
  // with the place, if it refuses its inputs.
  void Extend(const Node& node);

  // A value's elements on the host. None unless they follow from shapes and
  // small tensors alone, without random numbers.
  std::optional<Tensor> Elements(Value value);

  const Device& device() const { return device_; }
  const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<Node> Expanded(const Node& node);
  void AddStep(Node node);
  // For a node whose regions run in stages of their own: the types of those
  // outputs that are the same however it goes.
  void InferIf(const Node& node);
  void InferLoop(const Node& node);
  // Gives the value a blob, if it can.
  void Evaluate(Value value);

  Graph& mutable_graph_;
  const Device& device_;
  Widening widening_;
  std::vector<Step> steps_;
  std::vector<int> producers_;  // By value: its step, or -1.
  std::deque<Blob> tensors_;
};

// What one of a node's regions makes of the node's inputs, in a loop's first
// step. Throws if an operator in it refuses them.
class RegionInference {
 public:
  RegionInference(IncrementalInference& outside, const Node& node, int region);

  // Its graph is the region's, with the same values.
  IncrementalInference& inference() { return inference_; }
  // Null if it is unknown.
  const TensorType* output(size_t i) const {
    return outputs_[i] ? inference_[outputs_[i]].type : nullptr;
  }

 private:
  Graph graph_;
  Values outputs_;
  IncrementalInference inference_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_INCREMENTAL_INFERENCE_H_
