// A backward pass reads what the forward pass computed long before. Of a chain
// of formulas, such as a Gelu, it keeps each link, and so none can be fused.
// Here the links are computed again from what is kept anyway.

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

class Rematerialization {
 public:
  explicit Rematerialization(Rewriter& graph)
      : graph_(graph),
        values_(graph.graph().num_values()),
        times_(graph.num_nodes()) {
    for (int id = 0; id < std::ssize(values_); ++id) values_[id].owner = {id};
    int time = 0;
    for (int n = 0; n < graph.num_nodes(); ++n) {
      const Node& node = graph.node(n);
      const bool is_formula = node.type() == "Formula";
      time += graph.Computes(n) && !is_formula;
      times_[n] = time;
      for (size_t i = 0; i < node.inputs.size() && graph.Computes(n); ++i) {
        if (node.Reads(i)) NoteRead(Of(node.inputs[i]), n, is_formula);
      }
      for (const Value y : node.outputs) {
        if (!y) continue;
        if (const Value viewed = Viewed(graph, y))
          values_[y.id].owner = values_[viewed.id].owner;
        values_[y.id].last_read = time;
        Of(y).is_result |= graph.is_result(y);
      }
    }
  }

  void Run() {
    bool drops = false;
    for (int n = 0; n < graph_.num_nodes(); ++n) {
      if (!IsFormula(n)) continue;
      const Value y = graph_.node(n).outputs[0];
      Life& life = values_[y.id];
      if (life.pause < kLongPause || life.is_result) continue;
      const Cost cost = CostOfOperands(n, y, times_[life.resumes], 0);
      // A formula that reads it hides the cost of a slow function.
      life.is_dropped =
          cost == kCheap || (cost == kCostly && life.formulas_read_it);
      drops |= life.is_dropped;
    }
    if (!drops) return;
    graph_.ForEachNode([&](int n) { AddCopiesFor(n); });
    // Only now, since Copy follows the nodes as they were.
    for (auto& [n, inputs] : changes_) {
      Node node = graph_.node(n);
      node.inputs = std::move(inputs);
      graph_.MoveTo(n);
      graph_.Erase(n);
      graph_.Add(std::move(node));
    }
  }

 private:
  // Time counts the operators that compute and are not formulas.
  static constexpr int kLongPause = 8, kLongestChain = 6;
  enum Cost { kCheap, kCostly, kImpossible };

  struct Life {
    Value owner;  // What it is a view of, or itself. That has the rest.
    int last_read = 0;
    // The longest time between two reads, and the node that ends it.
    int pause = 0, resumes = 0;
    bool formulas_read_it = true;  // And nothing else does, from then on.
    bool is_result = false, is_dropped = false;
    Value copy = {};
  };

  Life& Of(Value value) { return values_[values_[value.id].owner.id]; }

  void NoteRead(Life& life, int n, bool is_formula) {
    const int pause = times_[n] - std::exchange(life.last_read, times_[n]);
    if (pause > life.pause) {
      life.pause = pause;
      life.resumes = n;
      life.formulas_read_it = true;
    }
    life.formulas_read_it &= is_formula;
  }

  bool IsFormula(int n) {
    return n >= 0 && graph_.node(n).outputs.size() == 1 && graph_.Computes(n) &&
           graph_.ExpressionOf(n);
  }

  // Whether reading x at that time, for the sake of y, takes no more memory.
  bool IsAtHand(Value x, Value y, int time) {
    const Life& life = Of(x);
    return !life.is_dropped &&
           (!graph_.IsComputed(life.owner) || life.is_result ||
            life.last_read + kLongPause / 2 > time ||
            std::popcount(graph_.pattern(x).long_axes) <
                std::popcount(graph_.pattern(y).long_axes));
  }

  Cost CostOfOperands(int n, Value y, int time, int depth) {
    using enum kernels::Function;
    constexpr kernels::Function kQuick[] = {
        kConstant, kSelect, kEqual, kUnequal, kLess, kAtMost, kAdd,
        kSub,      kMul,    kDiv,   kNeg,     kRelu, kSigmoid};
    const kernels::Expression& formula = *graph_.ExpressionOf(n);
    Cost cost = kCheap;
    for (int i = formula.num_inputs(); i < formula.size(); ++i) {
      const kernels::Function f = formula[i].function;
      if (std::ranges::count(kQuick, f) == 0) cost = kCostly;
    }
    for (const Value x : Values(graph_.node(n).inputs)) {
      if (cost == kImpossible || IsAtHand(x, y, time)) continue;
      const int producer = graph_.uses().producer(Of(x).owner);
      cost = depth < kLongestChain && IsFormula(producer) &&
                     ++visits_ < 64 * graph_.num_nodes()
                 ? std::max(cost, CostOfOperands(producer, y, time, depth + 1))
                 : kImpossible;
    }
    return cost;
  }

  // Appends the nodes that compute x again.
  Value Copy(Value x, Value y, int time) {
    if (values_[x.id].copy) return values_[x.id].copy;
    const int producer = graph_.uses().producer(x);
    const bool is_view = values_[x.id].owner != x;
    if (!is_view && !IsFormula(producer)) return x;
    Node node = graph_.node(producer);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value operand = node.inputs[i];
      if (is_view ? operand == Viewed(graph_, x) : !IsAtHand(operand, y, time))
        node.inputs[i] = Copy(operand, y, time);
    }
    const Value copy = graph_.NewValue();
    for (Value& output : node.outputs) output = output == x ? copy : Value();
    node.is_original = false;
    graph_.Add(std::move(node));
    return values_[x.id].copy = copy;
  }

  void AddCopiesFor(int n) {
    if (!graph_.Computes(n)) return;
    Values inputs = graph_.node(n).inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!graph_.node(n).Reads(i)) continue;
      const Life& life = Of(inputs[i]);
      if (life.is_dropped && n >= life.resumes)
        inputs[i] = Copy(inputs[i], life.owner, times_[life.resumes]);
    }
    if (inputs != graph_.node(n).inputs) changes_.emplace_back(n, inputs);
  }

  Rewriter& graph_;
  std::vector<Life> values_;
  std::vector<int> times_;  // By node.
  std::vector<std::pair<int, Values>> changes_;
  int64_t visits_ = 0;  // They are bounded, to keep compiling linear.
};

}  // namespace

void RematerializeFormulas(Rewriter& graph) { Rematerialization(graph).Run(); }

}  // namespace doppio::passes
