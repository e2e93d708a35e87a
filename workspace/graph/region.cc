#include "doppio/workspace/graph/region.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio {
namespace {

// Analyses go round each loop until nothing changes, so their time grows
// exponentially with this.
constexpr int kMostLoopDepth = 10;

// Adds what one region tells of its node.
void Analyse(const Region& region, ControlFlow& flow) {
  Graph graph = region.graph;
  ExpandComposites(graph);
  const std::vector<bool> shapes_need = NeededByShapeRules(graph),
                          is_read = LiveValues(graph, region.outputs,
                                               Edges::kElements),
                          is_smooth = Ancestors(graph, region.outputs,
                                                Edges::kGradients);
  std::vector<bool> is_statistic(graph.num_values()),
      is_bytes(graph.num_values());
  const auto decides_shapes = [&](Value v) { return v && shapes_need[v.id]; };
  for (const Node& node : graph.nodes) {
    flow.is_random |= node.is_random();
    flow.has_effects |= node.has_effects();
    flow.may_write_any_blob |= node.may_write_any_blob();
    if (node.works_on_blobs() ||
        (!node.is_pure() && std::ranges::any_of(node.outputs, decides_shapes)))
      flow.has_fixed_shapes = false;
    if (node.control)
      flow.loop_depth = std::max(flow.loop_depth, node.control->loop_depth);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && node.InputIs(i, kRunningStatistic))
        is_statistic[node.inputs[i].id] = true;
      if (node.inputs[i] && node.InputIs(i, kNarrow | kNoGradient) &&
          node.Reads(i))
        is_bytes[node.inputs[i].id] = true;
    }
  }
  for (int i = 0; i < std::ssize(region.inputs); ++i) {
    const int id = region.inputs[i].id;
    unsigned& flags = flow.input_flags[i];
    if (is_read[id] || shapes_need[id]) flags &= ~kShapeOnly | kNoGradient;
    if (is_smooth[id]) flags &= ~kNoGradient;
    if (is_statistic[id]) flags |= kRunningStatistic;
    // Quantised operators take int8 only as it is.
    if (is_bytes[id] && i >= flow.num_carried) flags |= kNarrow;
    if (!shapes_need[id]) continue;
    flags |= kValue;
    flow.has_fixed_shapes &= i >= flow.first_captured();
  }
}

// By value: whether a node or an output of the region uses it.
std::vector<bool> UsedValues(const Region& region) {
  std::vector<bool> used(region.graph.num_values());
  const auto note = [&](const Values& values) {
    for (const Value value : values) {
      if (value) used[value.id] = true;
    }
  };
  for (const Node& node : region.graph.nodes) note(node.inputs);
  note(region.outputs);
  return used;
}

// The regions with only the wanted outputs, but all their inputs. Says which of
// those are needed.
std::vector<Region> KeepingOnly(const ControlFlow& flow,
                                const std::vector<bool>& wanted,
                                std::vector<bool>& needed) {
  std::vector<Region> regions = flow.regions;
  for (Region& region : regions) {
    region.outputs = Selected(region.outputs, wanted);
    RemoveDeadNodes(region.graph, region.outputs);
    const std::vector<bool> used = UsedValues(region);
    for (size_t i = 0; i < needed.size(); ++i)
      needed[i] = needed[i] || used[region.inputs[i].id];
  }
  return regions;
}

// Sets each carried value's flag in `to` if it is set in `from`. Returns
// whether any was not yet.
bool Carry(const ControlFlow& flow, const std::vector<bool>& from,
           std::vector<bool>& to) {
  bool changed = false;
  for (int i = 0; i < flow.num_carried; ++i) {
    changed |= from[i] && !to[i];
    to[i] = to[i] || from[i];
  }
  return changed;
}

// Spreads flags from one side of the regions to the other, and round the loop.
std::vector<bool> Spread(const ControlFlow& flow, std::vector<bool>& flags,
                         Values Region::* from, Values Region::* to,
                         decltype(&Ancestors) analysis) {
  std::vector<bool> reached((flow.body().*to).size());
  do {
    for (const Region& region : flow.regions) {
      const std::vector<bool> marked = analysis(
          region.graph, Selected(region.*from, flags), Edges::kGradients);
      for (size_t i = 0; i < reached.size(); ++i) {
        const Value port = (region.*to)[i];
        reached[i] = reached[i] || (port && marked[port.id]);
      }
    }
  } while (Carry(flow, reached, flags));
  Carry(flow, flags, reached);
  return reached;
}

}  // namespace

Values Selected(const Values& values, const std::vector<bool>& flags) {
  Values selected;
  for (size_t i = 0; i < values.size(); ++i) {
    if (flags[i]) selected.push_back(values[i]);
  }
  return selected;
}

Node ControlNode(ControlFlow flow, Values inputs, Values outputs, int origin) {
  flow.has_fixed_shapes = !flow.is_ragged;
  flow.is_random = flow.may_write_any_blob = false;
  flow.loop_depth = 0;
  flow.input_flags.assign(inputs.size(), kShapeOnly);
  for (const Region& region : flow.regions) Analyse(region, flow);
  flow.loop_depth += flow.is_loop();
  DOPPIO_ENFORCE(flow.loop_depth <= kMostLoopDepth,
                 "loops are nested more than {} deep", kMostLoopDepth);
  // With no steps, these are the results.
  std::fill_n(flow.input_flags.begin(), flow.num_carried, 0);

  constexpr const char* kTypes[] = {"Scan", "While", "If"};
  Node node = {
      &flow.body().graph.registry->Get(kTypes[static_cast<int>(flow.kind)]),
      std::move(inputs),
      std::move(outputs),
      {},
      origin};
  // What runs in stages of its own takes whole blobs.
  if (flow.kind != ControlFlow::Kind::kScan || !flow.has_fixed_shapes) {
    for (unsigned& flags : flow.input_flags)
      flags &= kNoGradient | kRunningStatistic;
  }
  node.control = std::make_shared<const ControlFlow>(std::move(flow));
  return node;
}

Values AppendControlNode(Graph& graph, ControlFlow flow, Values inputs) {
  Values outputs(flow.body().outputs.size());
  for (Value& output : outputs) output = graph.NewValue();
  graph.nodes.push_back(
      ControlNode(std::move(flow), std::move(inputs), outputs, graph.origin));
  return outputs;
}

Values AppendScan(Graph& graph, const Values& carried, const Values& scanned,
                  const Values& captured, const Builder::Step& step,
                  bool reverse) {
  DOPPIO_ENFORCE(!scanned.empty(), "a Scan needs a sequence to scan");
  Region body = {Graph(*graph.registry)};
  Values inputs;
  for (const Values* group : {&carried, &scanned, &captured}) {
    for (const Value input : *group) {
      DOPPIO_ENFORCE(input, "input {} of a Scan is missing", inputs.size());
      inputs.push_back(input);
      body.inputs.push_back(body.graph.NewValue());
    }
  }
  body.outputs = step(body.graph, body.inputs);
  DOPPIO_ENFORCE(body.outputs.size() >= carried.size() &&
                     std::ranges::count(body.outputs, Value()) == 0,
                 "the body of a Scan must give all of its {} carried values",
                 carried.size());
  return AppendControlNode(graph,
                           {ControlFlow::Kind::kScan,
                            {std::move(body)},
                            static_cast<int>(carried.size()),
                            static_cast<int>(scanned.size()),
                            reverse},
                           std::move(inputs));
}

void PruneRegions(Node& node, std::vector<bool> wanted) {
  const ControlFlow& old = *node.control;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (old.keeps_outputs) wanted[i] = node.outputs[i].id >= 0;
    if (!wanted[i]) node.outputs[i] = {};
  }
  std::vector<bool> needed(node.inputs.size());
  needed[0] = old.kind != ControlFlow::Kind::kScan;
  Carry(old, needed, wanted);
  ControlFlow flow = {old.kind,
                      {},
                      0,
                      0,
                      old.reverse,
                      old.checkpoint_every,
                      old.is_ragged,
                      old.has_effects,
                      old.keeps_outputs};
  do {
    flow.regions = KeepingOnly(old, wanted, needed);
  } while (Carry(old, needed, wanted));
  Carry(old, wanted, needed);

  if (old.is_loop()) {
    const auto scanned = needed.begin() + old.num_carried;
    const auto count = [](auto first, int n) {
      return static_cast<int>(std::count(first, first + n, true));
    };
    // A user's sequences are held to one length even if they are not read, and
    // one must stay to give it.
    if (node.is_original) std::fill_n(scanned, old.num_scanned, true);
    if (old.num_scanned > 0 && count(scanned, old.num_scanned) == 0)
      *scanned = true;
    flow.num_carried = count(needed.begin(), old.num_carried);
    flow.num_scanned = count(scanned, old.num_scanned);
  }
  for (Region& region : flow.regions)
    region.inputs = Selected(region.inputs, needed);
  const bool is_original = node.is_original;
  const uint64_t random_stream = node.random_stream;
  node = ControlNode(std::move(flow), Selected(node.inputs, needed),
                     Selected(node.outputs, wanted), node.origin);
  node.is_original = is_original;
  node.random_stream = random_stream;
}

void PruneRegions(Node& node) {
  std::vector<bool> wanted;
  for (const Value output : node.outputs) wanted.push_back(output.id >= 0);
  PruneRegions(node, std::move(wanted));
}

PortSet GradientDescendants(const ControlFlow& flow, std::vector<bool> inputs) {
  std::vector<bool> outputs =
      Spread(flow, inputs, &Region::inputs, &Region::outputs, Descendants);
  return {std::move(inputs), std::move(outputs)};
}

PortSet GradientAncestors(const ControlFlow& flow, std::vector<bool> outputs) {
  std::vector<bool> inputs =
      Spread(flow, outputs, &Region::outputs, &Region::inputs, Ancestors);
  return {std::move(inputs), std::move(outputs)};
}

}  // namespace doppio
