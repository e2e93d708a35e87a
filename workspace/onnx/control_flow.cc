// If, Loop and Scan. A subgraph is translated where its node stands, and the
// nodes that this appends are then moved into a region.

#include <algorithm>
#include <utility>

#include "doppio/workspace/onnx/sequence.h"
#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// Translations rely on each value having one type and one rank.
void EnforceAlike(RankedValue a, RankedValue b, std::string_view what,
                  size_t index, bool ranks_may_differ = false) {
  DOPPIO_ENFORCE(!a->sequence == !b->sequence,
                 "{} {} is a sequence, and also a tensor", what, index);
  const bool has_held_none = std::min(a->rank, b->rank) == Sequence::kNoRank;
  DOPPIO_ENFORCE(a->dtype == b->dtype &&
                     (a->rank == b->rank || has_held_none || ranks_may_differ),
                 "{} {} is {} with {} axes, and then {} with {}", what, index,
                 a->dtype, a->rank, b->dtype, b->rank);
}

RankedValue AsScalar(RankedValue x) {
  DOPPIO_ENFORCE(!x->sequence, "a count or a condition cannot be a sequence");
  return SqueezeAll(OfFixedRank(x));
}

// With two tensors in place of each sequence.
RankedValues AsTensors(std::span<const RankedValue> values) {
  RankedValues tensors;
  for (const RankedValue x : values) {
    if (x->sequence) {
      const PackedList packed = Packed(x);
      tensors.insert(tensors.end(), {packed.elements, packed.extents});
    } else {
      tensors.push_back(x);
    }
  }
  return tensors;
}

// The way back, to values like these. Tensors past them stay as they are.
RankedValues Regrouped(const RankedValues& tensors, const RankedValues& likes) {
  RankedValues values;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const RankedValue like =
        values.size() < likes.size() ? likes[values.size()] : nullptr;
    values.push_back(tensors[i]);
    if (!like || !like->sequence) continue;
    values.back() = like->graph->List({like->dtype, like->rank},
                                      {PackedList{tensors[i], tensors[i + 1]}});
    ++i;
  }
  return values;
}

// What the examples give for each of the values, the first example's first.
std::vector<PartlyKnown> InExamples(SourceNode& n, const RankedValues& values) {
  std::vector<PartlyKnown> known;
  for (ExtentInference* example : n.examples()) {
    for (const RankedValue x : values) known.push_back(example->Of(x));
  }
  return known;
}

void NoteInExamples(SourceNode& n, const RankedValues& values,
                    const std::vector<PartlyKnown>& known) {
  auto next = known.begin();
  for (ExtentInference* example : n.examples()) {
    for (const RankedValue x : values) {
      if (std::ssize(next->extents) == x->rank) example->Note(x, *next);
      ++next;
    }
  }
}

RankedValues IfOf(SourceNode& n) {
  const RankedValue condition = n.Input(0);
  DOPPIO_ENFORCE(!condition->sequence, "the condition cannot be a sequence");
  constexpr const char* kBranches[] = {"then_branch", "else_branch"};
  if (const std::optional<double> known = n.KnownElement(0)) {
    const int taken = *known != 0 ? 0 : 1;
    n.Ignore(kBranches[1 - taken]);
    return n.Subgraph(kBranches[taken], {});
  }
  ControlFlow flow = {ControlFlow::Kind::kIf, {}};
  RankedValues inputs = {condition}, results[2], tensors[2];
  const std::optional<double> likely = n.LikelyElement(0);
  std::vector<PartlyKnown> likely_results;
  for (const int i : {0, 1}) {
    const size_t first = n.graph().num_nodes();
    results[i] = n.Subgraph(kBranches[i], {});
    tensors[i] = AsTensors(results[i]);
    if (likely == 1 - i) likely_results = InExamples(n, tensors[i]);
    // It stands for the condition, which a branch may capture besides.
    inputs[0] = n.graph().Input(*condition);
    flow.regions.push_back(n.graph().Outline(first, inputs, tensors[i]));
  }
  inputs[0] = condition;
  Region& then = flow.regions[0];
  while (then.inputs.size() < inputs.size())
    then.inputs.push_back(then.graph.NewValue());
  DOPPIO_ENFORCE(results[0].size() == results[1].size(),
                 "its branches have {} and {} outputs", results[0].size(),
                 results[1].size());
  for (size_t i = 0; i < results[0].size(); ++i) {
    const RankedValue a = results[0][i], b = results[1][i];
    EnforceAlike(a, b, "the branches differ: output", i, !a->sequence);
    if (a->rank == Sequence::kNoRank) results[0][i] = b;
  }
  std::vector<RankedType> types;
  for (size_t i = 0; i < tensors[0].size(); ++i) {
    const RankedValue a = tensors[0][i], b = tensors[1][i];
    types.push_back({a->dtype, a->rank, a->size == b->size ? a->size : -1});
  }
  const RankedValues written = n.graph().Emit(std::move(flow), inputs, types);
  const RankedValues outputs = Regrouped(written, results[0]);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const RankedValue a = results[0][i], b = results[1][i];
    if (a->sequence ||
        (a->rank == b->rank && !a->rank_varies && !b->rank_varies))
      continue;
    // Where nothing tells, it is the first branch: PyTorch writes an If for
    // squeeze(axis), and that one squeezes.
    const bool takes_second = n.OutputRank(i) == b->rank || likely == 0;
    WithVaryingRank(outputs[i])->rank = takes_second ? b->rank : a->rank;
  }
  if (!likely_results.empty()) NoteInExamples(n, written, likely_results);
  return outputs;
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

// A body's results begin with `skipped` others and the carried values, and the
// rest are stacked. Gives each the rank that it is taken to have.
void SettleResults(const RankedValues& carried, size_t skipped,
                   RankedValues& results) {
  DOPPIO_ENFORCE(results.size() >= skipped + carried.size(),
                 "its body has too few outputs for {} carried values",
                 carried.size());
  for (size_t i = 0; i + skipped < results.size(); ++i) {
    RankedValue& y = results[i + skipped];
    y = OfFixedRank(y);
    if (i < carried.size()) EnforceAlike(carried[i], y, "carried value", i);
    DOPPIO_ENFORCE(i < carried.size() || !y->sequence,
                   "a sequence cannot be stacked");
  }
}

// A loop's state as its body sees it, which may have come from an earlier step.
// So a list that begins empty has tensors, and a total that begins as a scalar
// has the rank of its terms.
RankedValue AfterAnyStep(SourceNode& n, RankedValue state, int index) {
  const auto declared = n.SubgraphOutput("body", index + 1);
  if (!declared) return state;
  const auto rank = std::ssize(*declared);
  if (rank <= state->rank || rank > Shape::kMaxRank) return state;
  if (state->sequence)
    return n.graph().List(*state,
                          {state->sequence->form, static_cast<int>(rank)});
  WithVaryingRank(state)->rank = static_cast<int>(rank);
  return state;
}

// After no steps, a While that cannot infer its rows gives float32 [0].
RankedValue OfItsRowsType(RankedValue stack, Ints row) {
  row.resize(stack->rank - 1);
  for (int64_t& extent : row) extent = std::max<int64_t>(extent, 0);
  const RankedValue extents = Concat(
      {Op("Shape", {stack}, {}, {DType::kInt64, 1}), Vector(stack, row)}, 0);
  return Reshape(
      Op("Cast", {stack}, {{"to", stack->dtype}}),
      Slice(extents, 0, Vector(stack, {0}), Vector(stack, {stack->rank})),
      stack->rank);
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
  RankedValues initial, ports;
  for (size_t i = 2; i < n.num_inputs(); ++i) initial.push_back(n.Input(i));
  for (const RankedValue x : AsTensors(initial)) {
    inputs.push_back(x);
    ports.push_back(graph.Input({x->dtype, x->rank}));
  }
  RankedValues states = Regrouped(ports, initial);
  for (int i = 0; i < std::ssize(states); ++i)
    states[i] = AfterAnyStep(n, states[i], i);

  const size_t first = graph.num_nodes();
  const RankedValue step = graph.Input({DType::kInt64, 0});
  // Some exporters declare these two as vectors of one element.
  RankedValues given = {
      ExpandDims(
          step,
          Count(0, std::ssize(n.SubgraphInput("body", 0).value_or(Ints())))),
      ExpandDims(
          yes,
          Count(0, std::ssize(n.SubgraphInput("body", 1).value_or(Ints()))))};
  given.insert(given.end(), states.begin(), states.end());
  RankedValues results = n.Subgraph("body", given);
  SettleResults(states, 1, results);
  const RankedValues finals(results.begin() + 1, results.end());
  // A loop with a count and no condition ignores its body's.
  const RankedValue condition =
      limit && !n.Optional(1) ? yes : AsScalar(results[0]);
  const RankedValue next = Formula("i -> i + 1", {step});
  results = AsTensors(finals);
  results.insert(results.begin(), {goes_on(condition, next), next});
  // A list that gets one tensor in each step is stacked as well. Where only
  // that is read, the loop neither copies the list nor lacks a gradient.
  std::vector<size_t> filled;
  for (size_t i = 0; i < states.size(); ++i) {
    const Sequence* const list = finals[i]->sequence.get();
    if (!list || list->shorter != states[i] ||
        finals[i]->rank == Shape::kMaxRank)
      continue;
    filled.push_back(i);
    results.push_back(list->appended);
  }

  ports.insert(ports.begin(), {graph.Input({DType::kBool, 0}), step});
  const RankedValues outputs = EmitLoop(
      graph, {ControlFlow::Kind::kWhile, {}, static_cast<int>(ports.size())},
      first, ports, results, inputs);
  const auto stacks = outputs.end() - std::ssize(filled);
  RankedValues lasts = Regrouped({outputs.begin() + 2, stacks}, finals);
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i]->rank_varies) WithVaryingRank(lasts[i]);
  }
  for (int i = static_cast<int>(states.size()); i < std::ssize(lasts); ++i)
    lasts[i] = OfItsRowsType(lasts[i],
                             n.SubgraphOutput("body", i + 1).value_or(Ints()));
  for (auto rows = stacks; const size_t i : filled)
    lasts[i] = WithRows(lasts[i], initial[i], *rows++);
  return lasts;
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

// Gives a body's results from its inputs, the carried ones first.
using ScanBody = std::function<RankedValues(const RankedValues&)>;

// Over the first axes. Narrow types are carried widened, as the executor would
// have them.
RankedValues EmitScan(RankedValues inputs, int num_carried, bool reverse,
                      const ScanBody& body) {
  ImportedGraph& graph = *inputs[0]->graph;
  const RankedValues given = inputs;
  std::ranges::transform(given, inputs.begin(), Widen);
  const size_t first = graph.num_nodes();
  RankedValues ports, narrow_ports;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const RankedValue x = inputs[i];
    ports.push_back(
        graph.Input(i < num_carried ? *x : RankedType{x->dtype, x->rank - 1}));
    narrow_ports.push_back(Narrow(ports.back(), given[i]->dtype));
  }
  RankedValues results = body(narrow_ports);
  SettleResults({narrow_ports.begin(), narrow_ports.begin() + num_carried}, 0,
                results);
  RankedValues wide_results(results.size());
  std::ranges::transform(results, wide_results.begin(), Widen);
  const int num_scanned = static_cast<int>(inputs.size()) - num_carried;
  RankedValues outputs = EmitLoop(
      graph, {ControlFlow::Kind::kScan, {}, num_carried, num_scanned, reverse},
      first, ports, wide_results, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = Narrow(outputs[i], results[i]->dtype);
  return outputs;
}

RankedValues ScanSequences(SourceNode& n, RankedValues inputs,
                           int num_carried) {
  const size_t num_scanned = inputs.size() - num_carried;
  const Ints axes = ForEachSequence(n, "scan_input_axes", num_scanned),
             backwards = ForEachSequence(
                 n, n.opset() < 9 ? "directions" : "scan_input_directions",
                 num_scanned);
  const bool reverse = backwards[0] != 0;
  for (size_t i = 0; i < num_scanned; ++i) {
    RankedValue& x = inputs[num_carried + i];
    x = MoveAxis(x, Axis(axes[i], x->rank), 0);
    if ((backwards[i] != 0) != reverse) x = Reversed(x);
  }
  RankedValues outputs = EmitScan(
      inputs, num_carried, reverse,
      [&](const RankedValues& ports) { return n.Subgraph("body", ports); });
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

// In opset 8 all inputs and outputs have a batch axis first.
RankedValues ScanOf(SourceNode& n) {
  const bool is_batched = n.opset() < 9;
  RankedValues inputs;
  for (size_t i = is_batched ? 1 : 0; i < n.num_inputs(); ++i)
    inputs.push_back(n.Input(i));
  const int64_t num_scanned = n.Int("num_scan_inputs");
  DOPPIO_ENFORCE(num_scanned > 0 && num_scanned <= std::ssize(inputs),
                 "num_scan_inputs must be from 1 to {}, got {}", inputs.size(),
                 num_scanned);
  const auto scan = [&](const RankedValues& row) {
    return ScanSequences(n, row,
                         static_cast<int>(std::ssize(row) - num_scanned));
  };
  return is_batched ? EmitScan(inputs, 0, false, scan) : scan(inputs);
}

}  // namespace

void AddControlFlow(Translations& table) {
  table.AddExact("If", IfOf);
  table.AddExact("Loop", LoopOf);
  table.AddExact("Scan", ScanOf);
  table.Allow(Translations::kSequences, {"If", "Loop"});
}

}  // namespace doppio::onnx
