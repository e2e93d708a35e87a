#include <algorithm>

#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// Whether it is nothing but views, and reads more than one input. Each would
// then count as read for as long as any of the views is.
bool TiesViewsTogether(const Rewriter& graph, const Node& node) {
  const auto is_written = [&](Value output) {
    return output && graph.pattern(output).view_of == ShapePattern::kWritten;
  };
  int reads = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    reads += node.Reads(i) && !node.InputIs(i, kValue);
  return reads > 1 && !node.has_effects() &&
         std::ranges::none_of(node.outputs, is_written);
}

}  // namespace

void SimplifyViews(Rewriter& graph) {
  // A program may register only some families of operators.
  const OperatorKind* const resize = graph.graph().registry->Find("ResizeLike");
  graph.ForEachNode([&](int n) {
    const bool splits = resize && TiesViewsTogether(graph, graph.node(n));
    if (splits) graph.Erase(n);
    for (size_t i = 0; i < graph.node(n).outputs.size(); ++i) {
      const Value view = graph.node(n).outputs[i];
      if (!view || graph.pattern(view).view_of < 0) continue;
      const Value viewed = graph.node(n).inputs[graph.pattern(view).view_of];
      if (graph.pattern(view).is_identity) graph.ReplaceUses(view, viewed);
      if (splits)
        graph.Add({resize, {viewed, view}, {view}, {}, graph.node(n).origin});
    }
  });
}

}  // namespace doppio::passes
