// JAX and TensorFlow models may embed a token as one_hot(id) W.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/workspace/passes/passes.h"
#include "doppio/workspace/passes/spelling.h"

namespace doppio::passes {
namespace {

bool CountsFromZero(const std::vector<double>& numbers) {
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != static_cast<double>(i)) return false;
  }
  return true;
}

void FuseLookup(Rewriter& graph, int n) {
  const Node layer = graph.node(n);
  const Value hot = layer.inputs[0], w = layer.inputs[1], y = layer.outputs[0];
  if (!graph.pattern(w).is_constant ||
      graph.pattern(w).dtype != graph.pattern(y).dtype ||
      layer.Text("activation") != "none")
    return;
  // Casts keep 0 and 1.
  Value equal = hot;
  for (int cast = 0; (cast = ProducerOfType(graph, equal, "Cast")) >= 0;)
    equal = graph.node(cast).inputs[0];
  const int test = graph.uses().producer(equal);
  if (test < 0 || graph.FunctionOf(test) != kernels::Function::kEqual) return;
  Value ids = graph.node(test).inputs[0], classes = graph.node(test).inputs[1];
  if (graph.pattern(ids).is_constant) std::swap(ids, classes);
  if (const Value few = Expanded(graph, ids)) ids = few;
  if (const Value few = Expanded(graph, classes)) classes = few;
  const DType type = graph.pattern(ids).dtype;
  if ((type != DType::kInt32 && type != DType::kInt64) ||
      graph.pattern(classes).long_axes != 1)
    return;
  const std::optional<std::vector<double>> numbers = graph.ElementsOf(classes);
  if (!numbers || !CountsFromZero(*numbers) ||
      !graph.Holds(
          [=](const Extents& e) { return e[ids] == e[hot].With(-1, 1); }))
    return;

  // An id that is no class picks a row of zeros.
  const Value zeros =
      graph.Op("FillLike", {graph.Op("ReduceSum", {w}, {{"axes", {0}}})});
  Value table = graph.Op("Concat", {w, zeros}, {{"axis", 0}});
  if (layer.inputs.size() > 2 && layer.inputs[2]) {
    table = graph.Formula("w, b -> w + b",
                          {table, graph.Op("FlattenToVec", {layer.inputs[2]})});
  }
  const Value rows = graph.Op(
      "Squeeze",
      {graph.Formula(
          fmt::format("i -> i >= 0 && i < {0} ? i : {0}", numbers->size()),
          {ids})},
      {{"dims", {graph.pattern(ids).rank - 1}}});
  graph.LogFusion(test, n);
  graph.Erase(n);
  graph.Add({&graph.graph().registry->Get("Gather"),
             {table, rows},
             {y},
             {},
             layer.origin});
}

}  // namespace

void RecognizeLookups(Rewriter& graph) {
  const auto is_known = [&](const char* type) {
    return graph.graph().registry->Find(type) != nullptr;
  };
  if (!std::ranges::all_of(
          std::array{"Concat", "FillLike", "Gather", "ReduceSum"}, is_known))
    return;
  graph.ForEachNode([&](int n) {
    if (graph.node(n).type() == "Dense" && graph.Computes(n))
      FuseLookup(graph, n);
  });
}

}  // namespace doppio::passes
