#include <algorithm>
#include <string>
#include <unordered_map>

#include "doppio/core/log.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

// Equal nodes have the same one. Long arguments are abridged in it.
std::string SignatureOf(const Graph& graph, const Node& node) {
  std::string signature = node.type();
  for (const Value input : node.inputs)
    signature += fmt::format(" {}", input.id);
  for (const Value output : node.outputs) signature += output ? '+' : '-';
  for (const Argument& arg : node.args)
    signature += fmt::format(" {}={}", arg.name(), arg.ToString());
  if (node.origin >= 0 && graph.source->op(node.origin).has_device_option()) {
    signature += fmt::format(
        " on {}", graph.source->op(node.origin).device_option().device_type());
  }
  return signature;
}

}  // namespace

void MergeCommonSubexpressions(Graph& graph, const Values& results) {
  std::vector<bool> is_result(graph.num_values());
  for (const Value result : results) is_result[result.id] = true;
  Values same(graph.num_values());
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : graph.nodes) {
    for (Value& input : node.inputs) {
      if (input && same[input.id]) input = same[input.id];
    }
    if (node.kind->is_random() || node.kind->schema.has_effects) continue;
    const Node& first =
        *seen.try_emplace(SignatureOf(graph, node), &node).first->second;
    if (&first == &node || first.args != node.args ||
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

}  // namespace doppio
