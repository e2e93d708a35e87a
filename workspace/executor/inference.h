// Shape inference: prepares a graph's nodes for given inputs, and computes on
// the way whatever is constant.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_INFERENCE_H_
#define DOPPIO_WORKSPACE_EXECUTOR_INFERENCE_H_

#include <deque>
#include <optional>
#include <unordered_set>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/core/shapes.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/net_options.h"

namespace doppio {

// What is known of a value before the run.
struct Fact {
  std::optional<TensorType> type;
  // Where its elements are already, perhaps in another shape.
  const Blob* blob = nullptr;
  bool constant = false;
};

// A prepared node.
struct Task {
  // Whether it reads the elements of its i-th input.
  bool Reads(size_t i) const {
    return node.inputs[i] && !node.kind->schema.input(i).Is(kShapeOnly);
  }
  // Whether Run must write its i-th output.
  bool Writes(size_t i) const {
    const Shapes::Output& output = shapes.outputs()[i];
    return output.wanted && output.view_of < 0 && !output.value;
  }
  bool NeedsRun() const;

  Node node;
  OperatorObject op;
  Shapes shapes;
  Context context;
};

class Inference {
 public:
  // `facts` are by value, and give the type of each that no node writes. Throws
  // one Error with the mistakes of all nodes whose inputs are sound.
  Inference(const Graph& graph, const NetOptions& options,
            std::vector<Fact> facts, const Values& results);

  // For a rewrite: prepares a node whose inputs are known, and notes its
  // outputs' types.
  Task Prepare(Node node);

  // For a rewrite: a value that the graph does not have.
  Value NewValue() {
    facts_.emplace_back();
    return {num_values() - 1};
  }

  Fact& fact(Value value) { return facts_[value.id]; }
  const TensorType& type(Value value) const { return *facts_[value.id].type; }
  bool is_result(Value value) const {
    return value.id < static_cast<int>(is_result_.size()) &&
           is_result_[value.id];
  }
  int num_values() const { return static_cast<int>(facts_.size()); }
  const Graph& graph() const { return graph_; }

  // Whether what was prepared depends on the blob's elements.
  bool Assumed(const Blob* blob) const { return assumed_.contains(blob); }

  // Says which tasks the net's device has left to the host.
  void LogHostTasks() const;

  // All nodes but those whose outputs are constants by now.
  std::vector<Task> tasks;

 private:
  Task PrepareFor(Node node, const Context& context, bool may_derive);
  const Device& WantedDevice(const Node& node) const;
  Context ContextOf(const Node& node) const;
  const Tensor& HostValue(Value value, std::deque<Tensor>& storage);
  bool WorthFolding(const Task& task, bool needed_as_value) const;
  void Fold(const Task& task);
  void SetConstant(Value value, Tensor tensor);

  const Graph& graph_;
  NetOptions options_;
  std::vector<Fact> facts_;
  std::vector<bool> is_result_;
  std::deque<Blob> constants_;
  std::unordered_set<const Blob*> assumed_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_INFERENCE_H_
