// Finds x cos + Concat(-x[h:], x[:h]) sin, along the last axis.

#include <algorithm>
#include <utility>
#include <vector>

#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

// Whether the Slice takes all of x's last axis from where `before` ends, or
// else takes its beginning.
bool TakesEnd(Rewriter& graph, int slice, Value before) {
  const Node& node = graph.node(slice);
  const Argument* const given = node.args.Find("starts");
  return graph.Holds(
      [before, x = node.inputs[0], part = node.outputs[0],
       starts = node.inputs.size() > 1 ? node.inputs[1] : Value(),
       fixed =
           given ? given->ints() : std::vector<int64_t>()](const Extents& e) {
        const std::vector<int64_t> first = starts ? e.Ints(starts) : fixed;
        const int64_t begin = before ? e[before][-1] : 0;
        return std::ssize(first) == e[x].rank() && first.back() == begin &&
               e[part].First(-1) == e[x].First(-1) &&
               (!before || begin + e[part][-1] == e[x][-1]);
      });
}

void FuseRotation(Rewriter& graph, int concat, const OperatorKind* kind) {
  using enum kernels::Function;
  const Values halves = graph.node(concat).inputs;
  const Value turned = graph.node(concat).outputs[0];
  if (halves.size() != 2 || !turned || !graph.IsOnCpu(concat)) return;
  const ShapePattern pattern = graph.pattern(turned);
  const Argument* const axis = graph.node(concat).args.Find("axis");
  const int negation = graph.uses().producer(halves[0]);
  if (!IsFloat(pattern.dtype) || IsComplex(pattern.dtype) || pattern.rank < 2 ||
      !axis || (axis->ints()[0] != -1 && axis->ints()[0] != pattern.rank - 1) ||
      negation < 0 || graph.FunctionOf(negation) != kNeg)
    return;
  const int high =
                ProducerOfType(graph, graph.node(negation).inputs[0], "Slice"),
            low = ProducerOfType(graph, halves[1], "Slice");
  if (high < 0 || low < 0) return;
  Value x = graph.node(low).inputs[0];

  const int by_sin = graph.SoleReader(turned);
  const Value sin = OtherOperand(graph, by_sin, kMul, turned);
  if (!sin || graph.node(high).inputs[0] != x) return;
  const int sum = graph.SoleReader(graph.node(by_sin).outputs[0]);
  const Value term =
      OtherOperand(graph, sum, kAdd, graph.node(by_sin).outputs[0]);
  const Value cos =
      term ? OtherOperand(graph, graph.uses().producer(term), kMul, x)
           : Value();
  if (!cos) return;
  const Value y = graph.node(sum).outputs[0];
  if (!TakesEnd(graph, low, {}) || !TakesEnd(graph, high, halves[1]) ||
      !graph.Holds([=](const Extents& e) {
        const auto is_along = [&](Value v) {
          return e[v].rank() > 0 && e[v][-1] == e[x][-1];
        };
        return e[y] == e[x] && is_along(cos) && is_along(sin);
      }))
    return;

  std::vector<int64_t> axes;
  if (const int n = ProducerOfType(graph, x, "Transpose");
      n >= 0 && PermutationOf(graph, n).back() == pattern.rank - 1) {
    axes = PermutationOf(graph, n);
    x = graph.node(n).inputs[0];
  }
  graph.LogFusion(concat, sum);
  graph.MoveTo(sum);
  graph.Erase(sum);
  graph.Add({kind,
             {x, cos, sin, halves[1]},
             {y},
             {{"axes", axes}},
             graph.node(sum).origin});
}

}  // namespace

void RecognizeRotations(Rewriter& graph) {
  const OperatorKind* const kind = graph.graph().registry->Find("RotateHalves");
  graph.ForEachNode([&](int n) {
    if (kind && graph.node(n).type() == "Concat") FuseRotation(graph, n, kind);
  });
}

}  // namespace doppio::passes
