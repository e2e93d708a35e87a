#include <algorithm>
#include <unordered_map>

#include "doppio/core/internal/log.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// -1 if the node has none of its own.
int DeviceTypeOf(const Graph& graph, const Node& node) {
  if (node.origin < 0) return -1;
  const OperatorDef& def = graph.source->op(node.origin);
  return def.has_device_option() ? def.device_option().device_type() : -1;
}

size_t HashOf(const Node& node) {
  size_t hash = node.args.Hash() + reinterpret_cast<uintptr_t>(node.kind);
  for (const Value input : node.inputs) hash = hash * 1000003 + input.id;
  return hash;
}

bool Repeats(const Graph& graph, const Node& a, const Node& b) {
  const auto is_wanted = [](Value output) { return output.id >= 0; };
  return a.kind == b.kind && a.inputs == b.inputs && a.args == b.args &&
         std::ranges::equal(a.outputs, b.outputs, {}, is_wanted, is_wanted) &&
         DeviceTypeOf(graph, a) == DeviceTypeOf(graph, b);
}

}  // namespace

void MergeCommonSubexpressions(Graph& graph, const Values& results) {
  std::vector<bool> is_result(graph.num_values());
  for (const Value result : results) is_result[result.id] = true;
  Values same(graph.num_values());
  std::unordered_map<size_t, const Node*> seen(graph.nodes.size());  // By hash.
  for (Node& node : graph.nodes) {
    for (Value& input : node.inputs) {
      if (input && same[input.id]) input = same[input.id];
    }
    if (node.kind->is_random() || node.schema().has_effects) continue;
    const Node& first = *seen.try_emplace(HashOf(node), &node).first->second;
    if (&first == &node || !Repeats(graph, first, node) ||
        std::ranges::any_of(node.outputs,
                            [&](Value v) { return v && is_result[v.id]; })) {
      continue;
    }
    DOPPIO_LOG("dropped {}, which repeats {}", graph.Place(node),
               graph.Place(first));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i]) same[node.outputs[i].id] = first.outputs[i];
    }
    node.kind = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return !node.kind; });
}

}  // namespace doppio::passes
