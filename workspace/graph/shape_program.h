#ifndef DOPPIO_WORKSPACE_GRAPH_SHAPE_PROGRAM_H_
#define DOPPIO_WORKSPACE_GRAPH_SHAPE_PROGRAM_H_

#include <functional>
#include <optional>
#include <vector>

#include "doppio/workspace/graph/node_list.h"

namespace doppio {

// What a guard sees of one set of shapes.
class Extents {
 public:
  // `seen`, if not null, gets each value that is asked about.
  explicit Extents(const Inference& inference, Values* seen = nullptr)
      : inference_(inference), seen_(seen) {}

  const Shape& operator[](Value value) const { return Of(value).type->shape; }
  // The elements of an input that a shape rule has read.
  std::vector<int64_t> Ints(Value value) const;

 private:
  const ValueInfo& Of(Value value) const;

  const Inference& inference_;
  Values* seen_;
};

// The steps of an inference, recorded so that they can be repeated for other
// shapes. It keeps the nodes that passes have since removed or fused. So the
// net as written still decides every shape, and what is refused.
class ShapeProgram {
 public:
  // Infers all nodes of the inference's graph, which this is, and numbers them.
  // It widens narrow inputs, and computes what shape rules need. Throws one
  // Error with the mistakes of all nodes whose inputs are sound. Both must
  // outlive it.
  ShapeProgram(Graph& graph, Inference& inference);

  // Infers and numbers one more node. It may write a value again, with the type
  // that it had.
  void Append(Node& node, Purpose purpose = Purpose::kRun);

  // Asks a question about the shapes so far, and has Replay refuse those for
  // which the answer differs. It must depend on nothing but its parameter.
  using Guard = std::function<int64_t(const Extents&)>;
  int64_t Ask(Guard guard);

  const ParsedOperator& parsed(const Node& node) const {
    return *parsed_[node.id];
  }
  // By Node::id. Null where the node's outputs are unknown.
  const std::vector<const PreparedOperator*>& prepared() const {
    return prepared_;
  }

  // Says that only these nodes will run, so that Replay prepares no others.
  void SetSchedule(const std::vector<Node>& nodes);

  // Repeats the steps whose inputs have changed, in an inference that started
  // from the first one and has been given other `inputs`. Returns the new
  // prepared(), or nothing if a node refuses its inputs, or a value's
  // ShapePattern or a guard's answer differs. Safe from several threads.
  std::optional<std::vector<const PreparedOperator*>> Replay(
      Inference& inference, const Values& inputs) const;

 private:
  struct Answer {
    size_t steps_before;
    Guard guard;
    int64_t value;
    Values seen;  // It stays the same for as long as these do.
  };

  Inference& inference_;
  std::vector<const ParsedOperator*> parsed_;
  std::vector<const PreparedOperator*> prepared_;
  // The steps that depend on the inputs, and what each is for.
  NodeList steps_;
  std::vector<Purpose> purposes_;
  // Most steps are formulas that were fused, and need no Prepare if their
  // result has the shape of an input. This is that input, or none.
  Values shaped_like_;
  std::vector<ShapePattern> patterns_;  // Of each step's outputs in turn.
  std::vector<Answer> answers_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_SHAPE_PROGRAM_H_
