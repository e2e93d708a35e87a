#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/operators/kernels/formula/program.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// The node, or its form with more of an epilogue, if that can take a formula.
std::optional<Node> WithRoomForFormula(const Rewriter& graph, int n) {
  std::optional<Node> form = graph.Apply(graph.node(n).schema().fused_form, n);
  if (!form) form = graph.node(n);
  const bool has_room = form->schema().FindArg("activation_formula") &&
                        form->Text("activation_formula").empty() &&
                        form->Text("activation") == "none";
  return has_room ? form : std::nullopt;
}

// The formula of node n as one of y alone, if its other inputs are numbers.
std::optional<kernels::Expression> AsFunctionOf(Rewriter& graph, int n,
                                                Value y) {
  kernels::Expression function(1);
  std::vector<int> operands;
  for (const Value input : graph.node(n).inputs) {
    const std::optional<double> number =
        input == y ? std::nullopt : graph.NumberOf(input);
    if (input != y && !number) return std::nullopt;
    operands.push_back(number ? function.Constant(*number) : 0);
  }
  function.results = function.Inline(*graph.ExpressionOf(n), operands);
  if (function.size() > kernels::FormulaProgram::kMostTermsForBlocks)
    return std::nullopt;
  return function;
}

void FuseActivation(Rewriter& graph, int n) {
  const Value output = graph.node(n).outputs[0];
  const Values inputs = graph.node(n).inputs;
  const auto is_computed = [&](Value v) {
    return !graph.pattern(v).is_constant;
  };
  const Value y = *std::ranges::find_if(inputs, is_computed);
  const int producer = graph.uses().producer(y);
  if (producer < 0 || graph.node(producer).outputs != Values{y} ||
      !graph.Computes(producer) || graph.is_result(y) ||
      graph.uses().num_reads(y) != std::ranges::count(inputs, y) ||
      !graph.pattern(y).SameShape(graph.pattern(output)) ||
      !graph.IsOnCpu(producer))
    return;
  std::optional<Node> layer = WithRoomForFormula(graph, producer);
  if (!layer) return;
  const std::optional<kernels::Expression> function = AsFunctionOf(graph, n, y);
  if (!function) return;
  graph.LogFusion(n, producer);
  layer->args.Set({"activation_formula", function->ToString()});
  layer->outputs[0] = output;
  graph.Erase(producer);
  graph.Erase(n);
  graph.Add(std::move(*layer));
}

}  // namespace

void FuseActivations(Rewriter& graph) {
  graph.ForEachNode([&](int n) {
    const Node& node = graph.node(n);
    const auto is_constant = [&](Value v) {
      return graph.pattern(v).is_constant;
    };
    if (graph.ExpressionOf(n) && node.outputs.size() == 1 &&
        !std::ranges::all_of(node.inputs, is_constant))
      FuseActivation(graph, n);
  });
}

}  // namespace doppio::passes
