#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/core/internal/log.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// Axis i of the result is axes[i] of the input.
using AxisOrder = std::vector<int64_t>;

AxisOrder AxesInOrder(int rank) {
  AxisOrder axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

AxisOrder OneAfterOther(const AxisOrder& first, AxisOrder second) {
  for (int64_t& axis : second) axis = first[axis];
  return second;
}

// Whether the axes that are longer than 1 change their order. X may have a
// lower rank, as in broadcasting.
bool MovesElements(const ShapePattern& x, AxisOrder axes) {
  const int64_t last = std::ssize(axes) - 1;
  std::erase_if(
      axes, [&](int64_t axis) { return !(x.long_axes >> (last - axis) & 1); });
  return !std::ranges::is_sorted(axes);
}

class TransposeAbsorption {
 public:
  explicit TransposeAbsorption(Rewriter& graph) : graph_(graph) {}

  void Visit(int n) {
    if (graph_.node(n).type() == "BatchMatMul") return UseFlags(n);
    const std::optional<AxisOrder> axes = AxesOf(n);
    if (!axes || !graph_.node(n).outputs[0]) return;
    const Value x = graph_.node(n).inputs[0], y = graph_.node(n).outputs[0];
    if (graph_.pattern(y).is_constant) return;
    const bool merges = AxesOf(graph_.uses().producer(x)).has_value() &&
                        (graph_.Computes(n) || graph_.IsPrivate(x));
    if (!merges && !(graph_.Computes(n) && IsFree(x, *axes, kMostFormulas)))
      return;
    DOPPIO_LOG("{} moves into the operators before it",
               graph_.graph().Place(graph_.node(n)));
    Node node = Transposing(x, *axes);
    graph_.Erase(n);
    if (node.type() == "Transpose" && !graph_.is_result(y) &&
        std::ranges::is_sorted(*AxesOf(node))) {
      return graph_.ReplaceUses(y, node.inputs[0]);
    }
    node.outputs = {y};
    graph_.Add(std::move(node));
  }

 private:
  // How far back it looks.
  static constexpr int kMostFormulas = 12;

  // None unless the node permutes the axes of its input.
  std::optional<AxisOrder> AxesOf(const Node& node) const {
    const std::string& type = node.type();
    if (type != "Transpose" && type != "NCHW2NHWC" && type != "NHWC2NCHW")
      return std::nullopt;
    const int rank = graph_.pattern(node.inputs[0]).rank;
    AxisOrder axes = AxesInOrder(rank);
    if (type != "Transpose") {
      std::rotate(axes.begin() + 1,
                  type == "NCHW2NHWC" ? axes.begin() + 2 : axes.end() - 1,
                  axes.end());
    } else if (const Argument* given = node.FindArg("axes");
               given && !given->ints().empty()) {
      axes = given->ints();
      for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
    } else {
      std::ranges::reverse(axes);
    }
    return axes;
  }
  std::optional<AxisOrder> AxesOf(int n) const {
    return n < 0 ? std::nullopt : AxesOf(graph_.node(n));
  }

  // Whether a Formula writes x and nothing else, for one reader.
  bool IsPrivateFormula(Value x, size_t rank) {
    const int n = graph_.uses().producer(x);
    return n >= 0 && graph_.IsPrivate(x) && graph_.pattern(x).rank == rank &&
           graph_.node(n).outputs.size() == 1 && graph_.ExpressionOf(n) &&
           graph_.Computes(n);
  }

  bool IsFreeAsItIs(Value x, const AxisOrder& axes) const {
    return graph_.pattern(x).is_constant ||
           !MovesElements(graph_.pattern(x), axes);
  }

  // Whether x can be had in that order with no element moved in a run.
  bool IsFree(Value x, const AxisOrder& axes, int depth) {
    if (IsFreeAsItIs(x, axes)) return true;
    const int producer = graph_.uses().producer(x);
    if (const auto earlier = AxesOf(producer)) {
      return earlier->size() == axes.size() &&
             !MovesElements(graph_.pattern(graph_.node(producer).inputs[0]),
                            OneAfterOther(*earlier, axes));
    }
    return depth > 0 && IsPrivateFormula(x, axes.size()) &&
           std::ranges::all_of(graph_.node(producer).inputs, [&](Value input) {
             return IsFree(input, axes, depth - 1);
           });
  }

  // The node that gives x in that order, once it has an output.
  Node Transposing(Value x, AxisOrder axes) {
    const int producer = graph_.uses().producer(x);
    if (const auto earlier = AxesOf(producer);
        earlier && earlier->size() == axes.size()) {
      x = graph_.node(producer).inputs[0];
      axes = OneAfterOther(*earlier, axes);
    } else if (!IsFreeAsItIs(x, axes)) {
      Node formula = graph_.node(producer);
      for (Value& input : formula.inputs) input = Transposed(input, axes);
      return formula;
    }
    const int missing = std::ssize(axes) - graph_.pattern(x).rank;
    if (missing > 0)
      x = graph_.Op("ExpandDims", {x}, {{"dims", AxesInOrder(missing)}});
    return {&graph_.graph().registry->Get("Transpose"),
            {x},
            {},
            {{"axes", axes}},
            graph_.graph().origin};
  }

  Value Transposed(Value x, const AxisOrder& axes) {
    if (graph_.pattern(x).long_axes == 0) return x;
    Node node = Transposing(x, axes);
    if (node.type() == "Transpose" && std::ranges::is_sorted(*AxesOf(node)))
      return node.inputs[0];
    const Value result = graph_.NewValue();
    node.outputs = {result};
    graph_.Add(std::move(node));
    return result;
  }

  // A product reads the transpose of a matrix as fast as the matrix. One with
  // weights stays as it is, so that it can still take an epilogue.
  void UseFlags(int n) {
    Node product = graph_.node(n);
    const auto is_plain = [&](Value x) {
      return graph_.pattern(x).rank >= 2 && !graph_.pattern(x).is_constant;
    };
    if (!std::ranges::all_of(product.inputs, is_plain) ||
        (IsComplex(graph_.pattern(product.inputs[0]).dtype) &&
         (product.Int("adj_a") || product.Int("adj_b"))))
      return;
    for (const int i : {0, 1}) {
      const Value x = product.inputs[i];
      const int producer = graph_.uses().producer(x);
      if (!AxesOf(producer) || !graph_.Computes(producer)) continue;
      // Otherwise both forms would be kept.
      if (!graph_.IsPrivate(x) &&
          graph_.IsComputed(graph_.node(producer).inputs[0]))
        continue;
      AxisOrder swap = AxesInOrder(graph_.pattern(x).rank);
      std::iter_swap(swap.end() - 2, swap.end() - 1);
      if (!IsFree(x, swap, 0)) continue;
      graph_.LogFusion(producer, n);
      const char* const flag = i == 0 ? "trans_a" : "trans_b";
      const char* const adjoint = i == 0 ? "adj_a" : "adj_b";
      product.args.Set({flag, !product.Int(flag) && !product.Int(adjoint)});
      product.args.Set({adjoint, 0});
      product.inputs[i] = Transposed(x, swap);
    }
    if (product.inputs == graph_.node(n).inputs) return;
    graph_.Erase(n);
    graph_.Add(std::move(product));
  }

  Rewriter& graph_;
};

}  // namespace

void AbsorbTransposes(Rewriter& graph) {
  // A program may register only some families of operators.
  if (!graph.graph().registry->Find("Transpose")) return;
  TransposeAbsorption pass(graph);
  graph.ForEachNode([&](int n) { pass.Visit(n); });
}

}  // namespace doppio::passes
