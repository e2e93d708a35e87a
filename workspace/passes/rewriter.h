#ifndef DOPPIO_WORKSPACE_PASSES_REWRITER_H_
#define DOPPIO_WORKSPACE_PASSES_REWRITER_H_

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/shape_program.h"

namespace doppio::passes {

// What a pass changes a graph through. It infers each new node, and keeps the
// use lists right. It shows a value's ShapePattern and never its extents.
//
// A pass names nodes by their indices, which hold until it ends. New nodes go
// where the node being visited is, in the order in which they are added. Adding
// one invalidates references to the others.
class Rewriter final : public GraphWriter {
 public:
  // `program` must have inferred the graph. All must outlive it.
  Rewriter(Graph& graph, const Inference& inference, ShapeProgram& program,
           Values results);

  // Runs a pass, and then removes what it has left unread. Returns whether it
  // changed anything.
  bool Run(void (*pass)(Rewriter&));

  // Calls visit(index) for each node that the pass began with and that has not
  // been erased, in order.
  template <class Visit>
  void ForEachNode(const Visit& visit) {
    for (int n = 0; n < num_nodes_; ++n) {
      if (erased_[n]) continue;
      MoveTo(n);
      visit(n);
    }
  }
  // Makes one of those the node being visited.
  void MoveTo(int n);

  int num_nodes() const { return num_nodes_; }
  const Graph& graph() const { return graph_; }
  const UseLists& uses() const { return uses_; }
  const Node& node(int n) const { return graph_.nodes[n]; }
  const ShapePattern& pattern(Value value) const {
    return inference_[value].pattern;
  }
  bool is_result(Value value) const { return inference_[value].is_result; }
  // Whether one input reads it, and nothing else needs it.
  bool IsPrivate(Value value) const {
    return uses_.num_reads(value) == 1 && !is_result(value);
  }
  // Whether a run may compute it, so that it takes room in the arena.
  bool IsComputed(Value value) const;
  // Whether the node does work in each run. Others are views, or constants that
  // are better folded than fused.
  bool Computes(int n) const;
  // By value: whether it is a constant that follows from the inputs' shapes,
  // and from no weight. If it is large, each run computes it.
  std::vector<bool> MadeFromShapes() const;
  bool OnSameDevice(int a, int b) const;

  // That of a Formula which writes all its outputs, or null.
  const kernels::Expression* ExpressionOf(int n);
  // The f of a Formula that is nothing but f of all its inputs, in any order.
  std::optional<kernels::Function> FunctionOf(int n);
  // The node as `rule` of its schema has it, if the rule applies, and that
  // operator is registered for this type.
  std::optional<Node> Apply(const AnyEquivalenceRule& rule, int n) const;

  Value NewValue() { return graph_.NewValue(); }
  // The node may take over the outputs of one that is erased.
  void Add(Node node);
  // The same, but adds nothing and returns false if there is no room for it.
  bool AddIfItFits(Node node);
  void Erase(int n);
  // Makes all that use `from` use `to`, which has its type and elements.
  void ReplaceUses(Value from, Value to);

  // Says that a node joins another, or why not if there is a refusal.
  void LogFusion(int n, int other, std::string_view refusal = "") const;

 private:
  Values Append(std::string_view type, const Values& inputs,
                const Arguments& args, int count) override;
  const PreparedOperator& prepared(int n) const {
    return *program_.prepared()[node(n).id];
  }
  void InferLastNode();
  void PutInOrder();

  Graph& graph_;
  const Inference& inference_;
  ShapeProgram& program_;
  const Values results_;
  UseLists uses_;
  std::unordered_map<const ParsedOperator*, kernels::Expression> expressions_;

  // Of the pass under way.
  int num_nodes_ = 0, visited_ = 0;
  bool changed_ = false;
  std::vector<bool> erased_;
  std::vector<std::pair<int, int>> added_;  // Where each goes, and its index.
};

}  // namespace doppio::passes

#endif  // DOPPIO_WORKSPACE_PASSES_REWRITER_H_
