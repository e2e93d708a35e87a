// If, Loop and Scan. A subgraph is translated where its node stands, and the
// nodes that this appends are then moved into a region.

#include <algorithm>
#include <utility>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// Translations rely on each value having one type and one rank.
void EnforceAlike(RankedValue a, RankedValue b, std::string_view what,
                  size_t index) {
  DOPPIO_ENFORCE(a->dtype == b->dtype && a->rank == b->rank,
                 "{} {} is {} with {} axes, and then {} with {}", what, index,
                 a->dtype, a->rank, b->dtype, b->rank);
}

RankedValue AsScalar(RankedValue x) { return Squeeze(x, Count(0, x->rank)); }

RankedValues IfOf(SourceNode& n) {
  const RankedValue condition = n.Input(0);
  constexpr const char* kBranches[] = {"then_branch", "else_branch"};
  if (condition->is_constant() && condition->size == 1) {
    const int taken = IntsOf(condition)[0] != 0 ? 0 : 1;
    n.Ignore(kBranches[1 - taken]);
    return n.Subgraph(kBranches[taken], {});
  }
  ControlFlow flow = {ControlFlow::Kind::kIf, {}};
  RankedValues inputs = {condition}, results[2];
  for (const int i : {0, 1}) {
    const size_t first = n.graph().num_nodes();
    results[i] = n.Subgraph(kBranches[i], {});
    // It stands for the condition, which a branch may capture besides.
    inputs[0] = n.graph().Input(*condition);
    flow.regions.push_back(n.graph().Outline(first, inputs, results[i]));
  }
  inputs[0] = condition;
  Region& then = flow.regions[0];
  while (then.inputs.size() < inputs.size())
    then.inputs.push_back(then.graph.NewValue());
  DOPPIO_ENFORCE(results[0].size() == results[1].size(),
                 "its branches have {} and {} outputs", results[0].size(),
                 results[1].size());
  std::vector<RankedType> types;
  for (size_t i = 0; i < results[0].size(); ++i) {
    const RankedValue a = results[0][i], b = results[1][i];
    EnforceAlike(a, b, "the branches differ: output", i);
    types.push_back({a->dtype, a->rank, a->size == b->size ? a->size : -1});
  }
  return n.graph().Emit(std::move(flow), inputs, types);
}

// `ports` and `results` are the body's, which began at the node `first`.
// `inputs` are the loop's own for those ports.
RankedValues EmitLoop(ImportedGraph& graph, ControlFlow flow, size_t first,
                      RankedValues ports, const RankedValues& results,
                      const RankedValues& inputs) {
  std::vector<RankedType> types;
  for (int i = 0; i < std::ssize(results); ++i) {
    const bool is_carried = i < flow.num_carried;
    types.push_back({results[i]->dtype, results[i]->rank + !is_carried});
  }
  flow.regions.push_back(graph.Outline(first, ports, results));
  std::ranges::copy(inputs, ports.begin());
  return graph.Emit(std::move(flow), ports, types);
}

void EnforceCarries(const RankedValues& before,
                    std::span<const RankedValue> after) {
  DOPPIO_ENFORCE(after.size() >= before.size(),
                 "its body has too few outputs for {} carried values",
                 before.size());
  for (size_t i = 0; i < before.size(); ++i)
    EnforceAlike(before[i], after[i], "carried value", i);
}

// A While that carries whether to go on, the step's number, and the states.
RankedValues LoopOf(SourceNode& n) {
  ImportedGraph& graph = n.graph();
  const RankedValue limit = n.Optional(0) ? AsScalar(n.Input(0)) : nullptr;
  const RankedValue yes = graph.Constant(Tensor::Scalar(true));
  const auto goes_on = [&](RankedValue condition, RankedValue step) {
    if (!limit) return condition;
    return Elementwise("And",
                       {condition, Holds("i, n -> i < n", {step, limit})});
  };
  const RankedValue zero = graph.Constant(Tensor::Scalar<int64_t>(0));
  RankedValues inputs = {
      goes_on(n.Optional(1) ? AsScalar(n.Input(1)) : yes, zero), zero};
  RankedValues states;
  for (size_t i = 2; i < n.num_inputs(); ++i) {
    inputs.push_back(n.Input(i));
    states.push_back(graph.Input({n.Input(i)->dtype, n.Input(i)->rank}));
  }

  const size_t first = graph.num_nodes();
  const RankedValue step = graph.Input({DType::kInt64, 0});
  // Some exporters declare these two as vectors of one element.
  RankedValues given = {
      ExpandDims(step, Count(0, n.SubgraphInputRank("body", 0))),
      ExpandDims(yes, Count(0, n.SubgraphInputRank("body", 1)))};
  given.insert(given.end(), states.begin(), states.end());
  RankedValues results = n.Subgraph("body", given);
  EnforceCarries(states, std::span(results).subspan(1));
  // A loop with a count and no condition ignores its body's.
  const RankedValue condition =
      limit && !n.Optional(1) ? yes : AsScalar(results[0]);
  results[0] = Formula("i -> i + 1", {step});
  results.insert(results.begin(), goes_on(condition, results[0]));

  states.insert(states.begin(), {graph.Input({DType::kBool, 0}), step});
  const RankedValues outputs = EmitLoop(
      graph, {ControlFlow::Kind::kWhile, {}, static_cast<int>(states.size())},
      first, states, results, inputs);
  return {outputs.begin() + 2, outputs.end()};
}

RankedValue Reversed(RankedValue x) {
  const RankedValue count = Extent(x, 0);
  return Gather(x, Formula("i, n -> n - 1 - i", {Indices(count), count}), 0);
}

// One number for each sequence, and by default 0.
Ints ForEachSequence(SourceNode& n, std::string_view name, size_t count) {
  Ints values = n.IntList(name, Ints(count));
  DOPPIO_ENFORCE(values.size() == count, "{} must have {} elements, got {}",
                 name, count, values.size());
  return values;
}

RankedValues ScanOf(SourceNode& n) {
  DOPPIO_ENFORCE(n.opset() >= 9,
                 "the batched Scan of opset 8 is not supported");
  ImportedGraph& graph = n.graph();
  RankedValues inputs = n.Inputs(), ports;
  const int64_t num_scanned = n.Int("num_scan_inputs");
  DOPPIO_ENFORCE(num_scanned > 0 && num_scanned <= std::ssize(inputs),
                 "num_scan_inputs must be from 1 to {}, got {}", inputs.size(),
                 num_scanned);
  const int num_carried = static_cast<int>(std::ssize(inputs) - num_scanned);
  for (int i = 0; i < num_carried; ++i)
    ports.push_back(graph.Input(*inputs[i]));
  const RankedValues states = ports;
  const Ints axes = ForEachSequence(n, "scan_input_axes", num_scanned),
             backwards =
                 ForEachSequence(n, "scan_input_directions", num_scanned);
  const bool reverse = backwards[0] != 0;
  for (int i = 0; i < num_scanned; ++i) {
    RankedValue& x = inputs[num_carried + i];
    x = MoveAxis(x, Axis(axes[i], x->rank), 0);
    if ((backwards[i] != 0) != reverse) x = Reversed(x);
    ports.push_back(graph.Input({x->dtype, x->rank - 1}));
  }

  const size_t first = graph.num_nodes();
  const RankedValues results = n.Subgraph("body", ports);
  EnforceCarries(states, results);
  RankedValues outputs = EmitLoop(graph,
                                  {ControlFlow::Kind::kScan,
                                   {},
                                   num_carried,
                                   static_cast<int>(num_scanned),
                                   reverse},
                                  first, ports, results, inputs);
  const size_t count = outputs.size() - num_carried;
  const Ints output_axes = ForEachSequence(n, "scan_output_axes", count),
             prepends = ForEachSequence(n, "scan_output_directions", count);
  for (size_t i = 0; i < count; ++i) {
    RankedValue& y = outputs[num_carried + i];
    if ((prepends[i] != 0) != reverse) y = Reversed(y);
    y = MoveAxis(y, 0, Axis(output_axes[i], y->rank));
  }
  return outputs;
}

}  // namespace

void AddControlFlow(Translations& table) {
  table.AddExact("If", IfOf);
  table.AddExact("Loop", LoopOf);
  table.AddExact("Scan", ScanOf);
}

}  // namespace doppio::onnx
