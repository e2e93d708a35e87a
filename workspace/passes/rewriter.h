#ifndef DOPPIO_WORKSPACE_PASSES_REWRITER_H_
#define DOPPIO_WORKSPACE_PASSES_REWRITER_H_

#include <deque>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/shape_program.h"

namespace doppio::passes {

// What a pass changes a graph through. It infers each new node, and keeps the
// use lists right. It shows a value's ShapePattern, and its extents only to a
// guard.
//
// A pass names nodes by their indices, which hold until it ends. New nodes go
// where the node being visited is, in the order in which they are added. Adding
// one invalidates references to the others.
class Rewriter final : public GraphWriter {
 public:
  // `program` must have inferred the graph. All must outlive it.
  Rewriter(Graph& graph, Inference& inference, ShapeProgram& program,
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
  // By value: whether it depends on the elements of an input or a weight.
  std::vector<bool> FromInputs() const;
  // By value: whether it is a constant that follows from the inputs' shapes,
  // and from no weight. If it is large, each run computes it.
  std::vector<bool> MadeFromShapes() const;
  bool OnSameDevice(int a, int b) const;
  // Whether the net asks for a CPU there, rather than for an accelerator.
  bool IsOnCpu(int n) const {
    return !program_.parsed(node(n)).device->is_accelerator();
  }
  // The node that alone reads the value, if nothing else needs it, or else -1.
  int SoleReader(Value value) const;

  // Asks guard(Extents) about the present shapes. The graph then serves only
  // those that give the same answer, so the guard must own what it captures.
  int64_t Measure(ShapeProgram::Guard guard) {
    return program_.Ask(std::move(guard));
  }
  // The same for a question of yes or no.
  bool Holds(ShapeProgram::Guard guard) {
    return Measure(std::move(guard)) != 0;
  }
  // The elements, as float64, of a real constant that no shape changes.
  // If they come from a weight, the graph serves only that version of it.
  std::optional<std::vector<double>> ElementsOf(Value value);
  // The same for one of a single element.
  std::optional<double> NumberOf(Value value);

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
  const Blob* Evaluate(Value value, int depth, std::deque<Blob>& held);
  void InferLastNode();
  void PutInOrder();

  Graph& graph_;
  Inference& inference_;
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
