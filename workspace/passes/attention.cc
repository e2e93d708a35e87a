// Finds softmax(f(Q K')) V, where f is any formula. The transposes, the scaling
// and the repetition of shared heads around it go into the one operator too.

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/internal/log.h"
#include "doppio/operators/kernels/attention.h"
#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

using kernels::Function;

// Whether broadcasting the matrices of `part` to the batch of `whole` repeats
// each so many times in a row.
bool RepeatsEach(const Shape& part, const Shape& whole) {
  bool in_repeats = true;
  for (int axis = -3; axis >= -whole.rank(); --axis) {
    const int64_t own = -axis <= part.rank() ? part[axis] : 1;
    in_repeats &= own == 1;
    if (!in_repeats && own != whole[axis]) return false;
  }
  return true;
}

bool SameMatrices(const Shape& a, const Shape& b) {
  return a[-1] == b[-1] && a[-2] == b[-2];
}

bool IsTransposed(const Node& product, char side) {
  const Argument* const adjoint = product.FindArg(fmt::format("adj_{}", side));
  return product.Int(fmt::format("trans_{}", side)) != 0 ||
         (adjoint && adjoint->ints()[0] != 0);
}

class AttentionMatch {
 public:
  AttentionMatch(Rewriter& graph, int first)
      : graph_(graph), first_(first), frame_(graph.node(first).outputs[0]) {}

  // For the operator Attention, which is then read through its transposes too.
  void FuseOperator() {
    Node node = graph_.node(first_);
    node.inputs.resize(4);
    const Values& in = node.inputs;
    if (!node.outputs[0] ||
        std::ranges::count(node.outputs, Value()) + 1 !=
            std::ssize(node.outputs) ||
        node.Float("softcap") != 0 || graph_.pattern(in[0]).rank < 3 ||
        !graph_.Computes(first_) || !graph_.IsOnCpu(first_) ||
        !graph_.Holds([q = in[0], k = in[1]](const Extents& e) {
          return e[q].First(-3) == e[k].First(-3);
        }))
      return;
    last_ = first_;
    result_ = node.outputs[0];
    FollowTranspose();
    // The mask broadcasts to the batch as it was.
    if (in[3] && last_ != first_ &&
        graph_.node(last_).inputs[0] != node.outputs[0])
      return;
    graph_.MoveTo(last_);
    const Side q = Trace(in[0], false, kNeither),
               k = Trace(in[1], false, kRepeated),
               v = Trace(in[2], false, kRepeated);
    if (last_ == first_ && Values{q.value, k.value, v.value, in[3]} == in)
      return;
    frame_ = {};
    bias_ = in[3];
    undefined_ = "zero if hidden";
    Arguments args = {{"causal", node.Int("causal")},
                      {"aligns_ends", node.Text("align") == "end"}};
    if (node.args.Find("scale")) args.Set({"gain", node.Float("scale")});
    Emit(q, k, v, std::move(args));
  }

  static bool IsProduct(const Rewriter& graph, int n) {
    const Node& node = graph.node(n);
    const bool batched = node.type() == "BatchMatMul";
    if (!batched && node.type() != "MatMul") return false;
    const auto is_matrix = [&](Value v) {
      return batched ? graph.pattern(v).rank >= 2 : graph.pattern(v).rank == 2;
    };
    const auto is_plain = [&](std::string_view axis) {
      const Argument* const given = node.args.Find(axis);
      return !given || given->ints()[0] == 1;
    };
    // A product with a weight is better off packed.
    return std::ranges::all_of(node.inputs, is_matrix) && graph.Computes(n) &&
           is_plain("axis_a") && is_plain("axis_b") &&
           !IsComplex(graph.pattern(node.inputs[0]).dtype) &&
           !(graph.pattern(node.inputs[1]).is_constant &&
             graph.pattern(node.inputs[1]).rank == 2) &&
           graph.IsOnCpu(n);
  }

  void Fuse() {
    if (!FollowScores() || !FollowWeights() || !HasPlainBatches()) return;
    FollowResult();
    if (!SplitFormulas()) return;
    const Node first = graph_.node(first_), second = graph_.node(second_);
    DOPPIO_LOG("{} begins attention", graph_.graph().Place(first));
    graph_.MoveTo(last_);
    const Side q = Trace(first.inputs[0], IsTransposed(first, 'a'), kScaled),
               k = Trace(first.inputs[1], !IsTransposed(first, 'b'),
                         kScaled | kRepeated),
               v = Trace(second.inputs[1], IsTransposed(second, 'b'),
                         kRepeated);
    Emit(q, k, v, {{"gain", gain_}});
  }

 private:
  // What may come before an operand: a factor, or heads that are repeated.
  enum { kNeither = 0, kScaled = 1, kRepeated = 2 };
  struct Side {
    Value value;
    std::vector<int64_t> axes;
  };
  // A Formula on the way from the scores to the softmax, and what it reads.
  struct Step {
    int node;
    Value scores;
  };

  void Emit(const Side& q, const Side& k, const Side& v, Arguments args) {
    for (const Argument& more : Arguments{{"q_axes", q.axes},
                                          {"k_axes", k.axes},
                                          {"v_axes", v.axes},
                                          {"y_axes", y_axes_},
                                          {"formula", formula_},
                                          {"undefined", undefined_}})
      args.Set(more);
    Node fused = {graph_.graph().registry->Find("FusedAttention"),
                  {q.value, k.value, v.value, result_, frame_, Scale(), bias_},
                  {OutputOf(last_)},
                  std::move(args),
                  graph_.node(first_).origin};
    fused.inputs.insert(fused.inputs.end(), operands_.begin(), operands_.end());
    graph_.Erase(last_);
    graph_.Add(std::move(fused));
  }

  Value OutputOf(int n) const { return graph_.node(n).outputs[0]; }
  bool IsNumber(Value v) const { return graph_.pattern(v).long_axes == 0; }

  bool HasText(int n, std::string_view text) {
    return n >= 0 && graph_.ExpressionOf(n) &&
           graph_.ExpressionOf(n)->ToString() ==
               kernels::Expression::Parse(text).ToString();
  }

  bool KeepsMatrices(Value a, Value b) {
    return graph_.pattern(a).rank >= 2 && graph_.pattern(b).rank >= 2 &&
           graph_.Holds(
               [=](const Extents& e) { return SameMatrices(e[a], e[b]); });
  }

  // Goes past the views that change only how the batch is laid out.
  Value AfterViews(Value value) {
    for (;;) {
      const int n = graph_.SoleReader(value);
      if (n < 0 || graph_.node(n).outputs.size() != 1 || !OutputOf(n) ||
          Viewed(graph_, OutputOf(n)) != value ||
          !KeepsMatrices(value, OutputOf(n)))
        return value;
      value = OutputOf(n);
    }
  }

  bool FollowScores() {
    constexpr size_t kMostSteps = 8;
    bool has_operands = false;
    for (Value value = frame_; steps_.size() <= kMostSteps;) {
      const Value scores = AfterViews(value);
      const int n = graph_.SoleReader(scores);
      if (n < 0 || graph_.node(n).outputs.size() != 1) return false;
      const Node& node = graph_.node(n);
      if (node.type() == "Softmax") {
        softmax_ = n;
        return node.Int("axis") == -1 ||
               node.Int("axis") == graph_.pattern(scores).rank - 1;
      }
      if (!graph_.ExpressionOf(n)) return false;
      value = OutputOf(n);
      const bool broadcasts = std::ranges::any_of(
          node.inputs, [&](Value v) { return v != scores && !IsNumber(v); });
      // All operands must broadcast to one shape.
      const Value frame = has_operands && broadcasts ? frame_ : scores;
      if (!graph_.Holds([=](const Extents& e) {
            return e[value] == e[scores] && e[frame] == e[scores];
          }))
        return false;
      if (broadcasts) frame_ = scores;
      has_operands |= broadcasts;
      steps_.push_back({n, scores});
    }
    return false;
  }

  bool FollowWeights() {
    weights_ = OutputOf(softmax_);
    if (const int n = graph_.SoleReader(weights_);
        HasText(n, "p -> p == p ? p : 0")) {
      undefined_ = "zero weights";
      weights_ = OutputOf(n);
    }
    weights_ = AfterViews(weights_);
    last_ = second_ = graph_.SoleReader(weights_);
    return second_ >= 0 && IsProduct(graph_, second_) &&
           graph_.node(second_).inputs[1] != weights_ &&
           !IsTransposed(graph_.node(second_), 'a');
  }

  bool HasPlainBatches() {
    const auto is_plain = [&](int n) {
      return graph_.Holds([a = graph_.node(n).inputs[0],
                           b = graph_.node(n).inputs[1],
                           c = OutputOf(n)](const Extents& e) {
        return e[a].First(-2).size() == e[c].First(-2).size() &&
               RepeatsEach(e[b], e[c]);
      });
    };
    return is_plain(first_) && is_plain(second_);
  }

  // The mask, if `bias` is it with zeros in the rows that hide every key, and
  // node n clears those rows of the result. The importer spells it so.
  Value UnclearedMask(Value bias, int n) {
    constexpr std::string_view kCleared = "count, x -> count ? x : 0";
    const int clears = graph_.uses().producer(bias);
    if (!HasText(n, kCleared) || !HasText(clears, kCleared)) return {};
    const Value count = graph_.node(clears).inputs[0],
                mask = graph_.node(clears).inputs[1];
    const int sum = ProducerOfType(graph_, count, "ReduceSum"),
              rank = graph_.pattern(mask).rank;
    if (sum < 0 || graph_.node(n).inputs != Values{count, result_} ||
        graph_.node(sum).Int("keepdims") == 0 ||
        AxesArgument(graph_.node(sum), rank) != std::vector<int64_t>{rank - 1})
      return {};
    const int seen = graph_.uses().producer(graph_.node(sum).inputs[0]);
    const bool fits = HasText(seen, "mask -> mask != -inf") &&
                      graph_.node(seen).inputs[0] == mask &&
                      graph_.Holds([scores = frame_, result = result_,
                                    cleared = OutputOf(n)](const Extents& e) {
                        return e[scores].First(-1) == e[result].First(-1) &&
                               e[cleared] == e[result];
                      });
    return fits ? mask : Value();
  }

  void FollowResult() {
    result_ = OutputOf(second_);
    if (!steps_.empty()) {
      bias_ = OtherOperand(graph_, steps_.back().node, Function::kAdd,
                           steps_.back().scores);
    }
    if (bias_) steps_.pop_back();
    const int next = graph_.SoleReader(result_);
    if (const Value mask = bias_ && undefined_ == "nan"
                               ? UnclearedMask(bias_, next)
                               : Value()) {
      undefined_ = "zero if hidden";
      bias_ = mask;
      last_ = next;
      result_ = OutputOf(next);
    }
    FollowTranspose();
  }

  void FollowTranspose() {
    const Value viewed = AfterViews(result_);
    const int n = graph_.SoleReader(viewed);
    if (n < 0 || graph_.node(n).type() != "Transpose" || !graph_.Computes(n))
      return;
    last_ = n;
    result_ = viewed;
    y_axes_ = PermutationOf(graph_, n);
  }

  // If node n multiplies or divides x by one number, takes that into the scale.
  bool TakeFactor(int n, Value x) {
    const kernels::Expression* const e = graph_.ExpressionOf(n);
    if (!e || e->results.size() != 1) return false;
    const kernels::Term& term = (*e)[e->results[0]];
    const bool divides = term.function == Function::kDiv;
    if (!divides && term.function != Function::kMul) return false;
    const Values& inputs = graph_.node(n).inputs;
    const auto input_at = [&](int slot) {
      return term.slots[slot] < e->num_inputs() ? inputs[term.slots[slot]]
                                                : Value();
    };
    const int other = input_at(0) == x ? 1 : 0;
    if (input_at(1 - other) != x || (divides && other == 0) ||
        graph_.pattern(OutputOf(n)).rank != graph_.pattern(x).rank)
      return false;
    const kernels::Term& factor = (*e)[term.slots[other]];
    if (factor.function == Function::kConstant && inputs.size() == 1) {
      gain_ = divides ? gain_ / factor.constant : gain_ * factor.constant;
      return true;
    }
    const Value number = input_at(other);
    if (!number || number == x || !IsNumber(number) || inputs.size() != 2)
      return false;
    scale_text_ += fmt::format(" {} x{}", divides ? '/' : '*', factors_.size());
    factors_.push_back(number);
    return true;
  }

  // The value before it was scaled, or none.
  Value Unscaled(Value value) {
    const int n = graph_.uses().producer(value);
    if (n < 0 || !graph_.ExpressionOf(n)) return {};
    for (const Value x : graph_.node(n).inputs) {
      if (!IsNumber(x) && TakeFactor(n, x)) return x;
    }
    return {};
  }

  Value Scale() {
    if (factors_.empty()) return {};
    std::string names = "x0";
    for (size_t i = 1; i < factors_.size(); ++i)
      names += fmt::format(", x{}", i);
    return graph_.Formula(names + " -> 1" + scale_text_, factors_);
  }

  // The first steps go into the scale, and the rest into one formula.
  bool SplitFormulas() {
    constexpr int kRoom = 1 + kernels::AttentionPlan::kMostOperands;
    auto step = steps_.begin();
    while (step != steps_.end() && TakeFactor(step->node, step->scores)) ++step;
    if (step == steps_.end()) return true;
    kernels::Expression whole(kRoom);
    int logits = 0;
    for (; step != steps_.end(); ++step) {
      std::vector<int> terms;
      for (const Value input : graph_.node(step->node).inputs) {
        if (input != step->scores) operands_.push_back(input);
        if (std::ssize(operands_) >= kRoom) return false;
        terms.push_back(input == step->scores ? logits : std::ssize(operands_));
      }
      const kernels::Expression& part = *graph_.ExpressionOf(step->node);
      if (whole.size() + part.size() >
          kernels::FormulaProgram::kMostTermsForBlocks)
        return false;
      logits = whole.Inline(part, terms)[0];
    }
    std::vector<int> leaves(1 + operands_.size());
    std::iota(leaves.begin(), leaves.end(), 0);
    formula_ = whole.Extract({&logits, 1}, leaves).ToString();
    return true;
  }

  // What the value is a view or a repetition of, with the same matrices.
  Value SameMatricesBefore(Value value, int role) {
    if (const Value viewed = Viewed(graph_, value))
      return KeepsMatrices(viewed, value) ? viewed : Value();
    const Value few = role & kRepeated ? Expanded(graph_, value) : Value();
    const bool repeats =
        few && KeepsMatrices(few, value) && graph_.Holds([=](const Extents& e) {
          return RepeatsEach(e[few], e[value]);
        });
    return repeats ? few : Value();
  }

  // Goes back from an operand of a product for as long as strides can stand in
  // for the operators.
  Side Trace(Value value, bool swaps, int role) {
    const auto in_order = [&](Value of, bool swapped) {
      std::vector<int64_t> axes(graph_.pattern(of).rank);
      std::iota(axes.begin(), axes.end(), 0);
      if (swapped) std::swap(axes.back(), axes[axes.size() - 2]);
      return axes;
    };
    std::vector<int64_t> axes = in_order(value, swaps);
    while (!graph_.pattern(value).is_constant) {
      swaps = axes == in_order(value, true);
      if (const int n = ProducerOfType(graph_, value, "Transpose"); n >= 0) {
        const std::vector<int64_t> permutation = PermutationOf(graph_, n);
        for (int64_t& axis : axes) axis = permutation[axis];
        value = graph_.node(n).inputs[0];
      } else if (const Value x = role & kScaled ? Unscaled(value) : Value()) {
        value = x;
      } else if (const Value same = swaps || axes == in_order(value, false)
                                        ? SameMatricesBefore(value, role)
                                        : Value()) {
        value = same;
        axes = in_order(value, swaps);
      } else {
        break;
      }
    }
    // The scale may also come before the heads are split.
    const Value viewed = role & kScaled ? Viewed(graph_, value) : Value();
    if (const Value x = viewed ? Unscaled(viewed) : Value())
      value = graph_.Op("ResizeLike", {x, value});
    return {value, axes};
  }

  Rewriter& graph_;
  // The two products, the softmax, and the node whose place the result takes.
  int first_, second_ = -1, softmax_ = -1, last_ = -1;
  std::vector<Step> steps_;
  // `frame_` has the shape to which the bias and the operands broadcast.
  Value frame_, weights_, bias_, result_;
  Values factors_, operands_;
  double gain_ = 1;
  std::string scale_text_, formula_, undefined_ = "nan";
  std::vector<int64_t> y_axes_;
};

}  // namespace

void RecognizeAttention(Rewriter& graph) {
  const Registry& registry = *graph.graph().registry;
  if (!registry.Find("FusedAttention") || !registry.Find("Formula")) return;
  graph.ForEachNode([&](int n) {
    if (graph.node(n).type() == "Attention") {
      AttentionMatch(graph, n).FuseOperator();
    } else if (AttentionMatch::IsProduct(graph, n)) {
      AttentionMatch(graph, n).Fuse();
    }
  });
}

}  // namespace doppio::passes
