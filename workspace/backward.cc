#include "doppio/workspace/backward.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

std::string NameFor(const GradientName& wanted) {
  return wanted.gradient.empty() ? wanted.blob + "_grad" : wanted.gradient;
}

// A net that declares no outputs keeps every blob. So a value with no name
// takes that of one which has been read for the last time, and few are kept.
void ShareNamesOfTemporaries(Graph& graph) {
  std::vector<size_t> last_use(graph.num_values());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    for (const Values* side :
         {&graph.nodes[n].inputs, &graph.nodes[n].outputs}) {
      for (const Value value : *side) {
        if (value) last_use[value.id] = n;
      }
    }
  }
  const std::unordered_set<std::string> taken(graph.names.begin(),
                                              graph.names.end());
  std::vector<std::string> free;
  std::unordered_map<size_t, std::vector<std::string>> freed_after;
  int count = 0;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    for (const Value output : graph.nodes[n].outputs) {
      if (!output || !graph.names[output.id].empty()) continue;
      while (free.empty()) {
        std::string name = fmt::format("temporary/{}", ++count);
        if (!taken.contains(name)) free.push_back(std::move(name));
      }
      freed_after[last_use[output.id]].push_back(free.back());
      graph.names[output.id] = std::move(free.back());
      free.pop_back();
    }
    if (auto freed = freed_after.extract(n))
      std::ranges::move(freed.mapped(), std::back_inserter(free));
  }
}

}  // namespace

NetDef WithBackwardPass(const NetDef& net, const std::vector<GradientName>& of,
                        const std::vector<GradientName>& wrt,
                        const Registry& registry) {
  Mistakes mistakes;
  Graph graph = ToGraph(net, registry, mistakes);
  for (const std::string& name : net.external_input()) graph.Read(name);
  const auto find = [&](const std::string& name) {
    if (!graph.Last(name)) {
      mistakes.Add(fmt::format("the net has no blob \"{}\"{}", name,
                               Suggestion(name, graph.names)),
                   ErrorCode::kNotFound);
    }
    return graph.Last(name);
  };

  Values results, seeds, variables;
  std::vector<std::string> new_inputs;
  for (const GradientName& result : of) results.push_back(find(result.blob));
  for (const GradientName& variable : wrt) {
    const Value last = find(variable.blob), fed = graph.Fed(variable.blob);
    variables.push_back(fed ? fed : last);
  }
  for (const auto& [blob, seed] : of) {
    if (!seed.empty() && !graph.Last(seed)) new_inputs.push_back(seed);
    seeds.push_back(seed.empty() ? Value() : graph.Read(seed));
  }
  std::set<std::string> gradient_names;
  for (const GradientName& variable : wrt) {
    const std::string name = NameFor(variable);
    if (graph.Last(name) || !gradient_names.insert(name).second) {
      mistakes.Add(fmt::format(
          "the name \"{}\" for the gradient of {} is taken; give it another",
          name, variable.blob));
    }
  }
  mistakes.ThrowIfAny();

  // All that the net wrote it still writes.
  Values kept;
  for (const Node& node : graph.nodes) {
    kept.insert(kept.end(), node.outputs.begin(), node.outputs.end());
  }
  const Values gradients = Differentiate(graph, results, seeds, variables);
  for (size_t i = 0; i < wrt.size(); ++i) {
    Value gradient = gradients[i];
    if (!gradient) gradient = graph.Op("FillLike", {variables[i]});
    if (!graph.names[gradient.id].empty()) {
      gradient = graph.Op("Copy", {gradient});
    }
    graph.names[gradient.id] = NameFor(wrt[i]);
    kept.push_back(gradient);
  }
  RemoveDeadNodes(graph, kept);
  if (net.external_output().empty()) ShareNamesOfTemporaries(graph);

  NetDef result = ToNetDef(graph);
  // So that it is known for a backward pass, whatever its names and operators.
  for (OperatorDef& def : *result.mutable_op()) {
    for (const std::string& name : def.output()) {
      if (gradient_names.contains(name)) def.set_is_gradient_op(true);
    }
  }
  if (!net.external_input().empty()) {
    for (const std::string& name : new_inputs) result.add_external_input(name);
  }
  if (!net.external_output().empty()) {
    for (const GradientName& variable : wrt) {
      result.add_external_output(NameFor(variable));
    }
  }
  return result;
}

}  // namespace doppio
