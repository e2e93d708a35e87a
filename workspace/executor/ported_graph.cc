#include "doppio/workspace/executor/ported_graph.h"

#include <algorithm>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio::executor {
namespace {

bool MayLeave(const Node& node, size_t output) {
  const ControlFlow& flow = *node.control;
  if (flow.is_loop())
    return std::cmp_less(output, flow.num_carried) && !node.inputs[output];
  return !flow.regions[0].outputs[output] || !flow.regions[1].outputs[output];
}

}  // namespace

PortedGraph::PortedGraph(const Region& region, const std::vector<int>& state,
                         bool is_loop)
    : graph(region.graph), written_as_(std::exchange(graph.names, {})) {
  graph.names.resize(written_as_.size());
  graph.fed = graph.last = {};
  for (const Value input : region.inputs) {
    inputs.push_back(graph.names[input.id] = FreshName(input));
    graph.fed[inputs.back()] = input;
  }
  for (size_t i = 0; i < region.outputs.size(); ++i) {
    outputs.push_back(state[i] >= 0 ? inputs[state[i]]
                                    : FreshName(region.outputs[i]));
  }
  NameOutputs(region, state, is_loop);
  NameEarlierVersions(region, state);
}

// As it was written if that is free, so that messages name it so.
std::string PortedGraph::FreshName(Value value) {
  const std::string stem =
      value && !written_as_[value.id].empty() ? written_as_[value.id] : "port";
  std::string name = stem;
  while (name_counts_[name]++ > 0)
    name = fmt::format("{} {}", stem, name_counts_[stem]++);
  return name;
}

void PortedGraph::NameOutputs(const Region& region,
                              const std::vector<int>& state, bool is_loop) {
  const std::vector<int> producers = Producers(graph);
  std::vector<int> last_use(graph.num_values(), -1);
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    for (const Value input : graph.nodes[n].inputs) {
      if (input) last_use[input.id] = n;
    }
  }
  for (const Value output : region.outputs) {
    if (output) last_use[output.id] = static_cast<int>(graph.nodes.size());
  }
  for (int i = 0; i < std::ssize(region.outputs); ++i) {
    Value output = region.outputs[i];
    const Value replaced = state[i] >= 0 ? region.inputs[state[i]] : Value();
    if (!output || output == replaced) continue;
    const int input = static_cast<int>(
        std::ranges::find(region.inputs, output) - region.inputs.begin());
    if (!is_loop && input < std::ssize(inputs) && !replaced &&
        std::ranges::count(state, input) == 0) {
      passed_on.emplace_back(input, i);
      continue;
    }
    // A later stage may still read what it replaces. A copy at the end costs
    // nothing if there is none.
    if (!graph.names[output.id].empty() ||
        (replaced && last_use[replaced.id] > producers[output.id]))
      output = graph.Op("Copy", {output});
    graph.names[output.id] = outputs[i];
    results.push_back(output);
  }
}

// A nested If or While may leave a blob as it finds it, so it must write the
// blob that the region's other operators do.
void PortedGraph::NameEarlierVersions(const Region& region,
                                      const std::vector<int>& state) {
  std::map<std::string_view, std::string_view> port_of;
  for (size_t i = 0; i < region.outputs.size(); ++i) {
    if (!region.outputs[i]) continue;
    const std::string& name = written_as_[region.outputs[i].id];
    if (state[i] < 0 || written_as_[region.inputs[state[i]].id] == name)
      port_of.emplace(name, outputs[i]);
  }
  port_of.erase("");
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size() && node.control; ++i) {
      const Value output = node.outputs[i];
      if (!output || !graph.names[output.id].empty() || !MayLeave(node, i))
        continue;
      const auto port = port_of.find(written_as_[output.id]);
      if (port != port_of.end()) graph.names[output.id] = port->second;
    }
  }
}

}  // namespace doppio::executor
