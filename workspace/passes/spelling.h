// What the passes that recognise spelled-out layers ask of a graph.

#ifndef DOPPIO_WORKSPACE_PASSES_SPELLING_H_
#define DOPPIO_WORKSPACE_PASSES_SPELLING_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "doppio/workspace/passes/rewriter.h"

namespace doppio::passes {

// The node that writes the value if it is of this type, or else -1.
inline int ProducerOfType(const Rewriter& graph, Value value,
                          std::string_view type) {
  const int n = graph.uses().producer(value);
  return n >= 0 && graph.node(n).type() == type ? n : -1;
}

// What the value is a view of, or none.
inline Value Viewed(const Rewriter& graph, Value value) {
  const int n = graph.uses().producer(value),
            input = graph.pattern(value).view_of;
  return n >= 0 && input >= 0 ? graph.node(n).inputs[input] : Value();
}

// What the value is a broadcast copy of, or none.
inline Value Expanded(const Rewriter& graph, Value value) {
  const int n = std::max(ProducerOfType(graph, value, "Expand"),
                         ProducerOfType(graph, value, "ExpandLike"));
  return n >= 0 ? graph.node(n).inputs[0] : Value();
}

// If node n is a sum or a product of x and one other input, that input.
inline Value OtherOperand(Rewriter& graph, int n, kernels::Function function,
                          Value x) {
  if (n < 0 || graph.FunctionOf(n) != function) return {};
  const Values& inputs = graph.node(n).inputs;
  if ((inputs[0] == x) == (inputs[1] == x)) return {};
  return inputs[inputs[0] == x];
}

// A list of axes, none of which counts from the end.
inline std::vector<int64_t> AxesArgument(const Node& node, int rank) {
  const Argument* const given = node.args.Find("axes");
  std::vector<int64_t> axes = given ? given->ints() : std::vector<int64_t>();
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  return axes;
}

// Of a Transpose.
inline std::vector<int64_t> PermutationOf(const Rewriter& graph, int n) {
  const int rank = graph.pattern(graph.node(n).inputs[0]).rank;
  std::vector<int64_t> axes = AxesArgument(graph.node(n), rank);
  if (!axes.empty()) return axes;
  axes.resize(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  return axes;
}

// Whether a value of that shape broadcasts as one of the other does.
inline bool AlignsWith(const Shape& shape, const Shape& other) {
  return shape.rank() <= other.rank() && shape.size() == other.size() &&
         shape == other.From(other.rank() - shape.rank());
}

}  // namespace doppio::passes

#endif  // DOPPIO_WORKSPACE_PASSES_SPELLING_H_
