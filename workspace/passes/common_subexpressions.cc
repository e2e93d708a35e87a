#include <algorithm>
#include <bit>
#include <vector>

#include "doppio/core/internal/log.h"
#include "doppio/core/random.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

// The type and the number of the node's own device, each -1 if it is not given.
std::pair<int, int> DeviceOf(const Graph& graph, const Node& node) {
  if (node.origin < 0 || !graph.source->op(node.origin).has_device_option())
    return {-1, -1};
  const DeviceOption& option = graph.source->op(node.origin).device_option();
  return {option.device_type(),
          option.has_device_id() ? option.device_id() : -1};
}

bool IsSameOperator(const Graph& graph, const Node& a, const Node& b) {
  const auto is_wanted = [](Value output) { return output.id >= 0; };
  return a.kind == b.kind && a.args == b.args && a.control == b.control &&
         std::ranges::equal(a.outputs, b.outputs, {}, is_wanted, is_wanted) &&
         DeviceOf(graph, a) == DeviceOf(graph, b);
}

// By node: the earlier one that gives the same values, or -1.
std::vector<int> FindRepeats(const Graph& graph, const Values& results) {
  std::vector<bool> is_result(graph.num_values());
  for (const Value result : results) is_result[result.id] = true;
  // By value: the first that has the same elements.
  Values first_equal(graph.num_values());
  for (int id = 0; id < graph.num_values(); ++id) first_equal[id] = {id};
  const auto equal = [&](Value v) { return v ? first_equal[v.id] : v; };

  std::vector<int> repeats(graph.nodes.size(), -1);
  // A hash table of nodes, with linear probing.
  struct Slot {
    uint32_t hash = 0;
    int node = -1;
  };
  std::vector<Slot> seen(std::bit_ceil(2 * repeats.size() + 1));
  for (int n = 0; n < std::ssize(repeats); ++n) {
    const Node& node = graph.nodes[n];
    if (!node.is_pure()) continue;
    size_t hash = node.args.Hash() + reinterpret_cast<uintptr_t>(node.kind);
    for (const Value input : node.inputs)
      hash = hash * 1000003 + equal(input).id;
    const auto mixed = static_cast<uint32_t>(Random(hash).Bits(0));
    size_t at = mixed % seen.size();
    while (seen[at].node >= 0 && seen[at].hash != mixed)
      at = (at + 1) % seen.size();
    if (seen[at].node < 0) seen[at] = {mixed, n};
    const int earlier = seen[at].node;
    const Node& first = graph.nodes[earlier];
    if (earlier == n || !IsSameOperator(graph, first, node) ||
        !std::ranges::equal(first.inputs, node.inputs, {}, equal, equal) ||
        std::ranges::any_of(node.outputs,
                            [&](Value v) { return v && is_result[v.id]; })) {
      continue;
    }
    repeats[n] = earlier;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i]) first_equal[node.outputs[i].id] = first.outputs[i];
    }
  }
  return repeats;
}

// By node: the last one that reads its outputs, or itself.
std::vector<int> LastReaders(const Graph& graph) {
  const std::vector<int> producers = Producers(graph);
  std::vector<int> last(graph.nodes.size());
  for (int n = 0; n < std::ssize(last); ++n) {
    last[n] = n;
    for (size_t i = 0; i < graph.nodes[n].inputs.size(); ++i) {
      const int producer =
          graph.nodes[n].Reads(i) ? producers[graph.nodes[n].inputs[i].id] : -1;
      if (producer >= 0) last[producer] = n;
    }
  }
  return last;
}

// A value that stands in for a later repeat must be kept until then. This
// leaves the repeats in place where too many would be kept at once.
void LimitWhatIsKept(const Graph& graph, std::vector<int>& repeats) {
  constexpr size_t kMostKept = 8;
  const std::vector<int> last_readers = LastReaders(graph);
  const std::vector<bool> are_extents = NeededByShapeRules(graph);
  std::vector<bool> is_read(graph.num_values());
  std::vector<int> kept;  // The nodes whose outputs are being kept so.
  for (int n = static_cast<int>(repeats.size()); n-- > 0;) {
    const Node& node = graph.nodes[n];
    std::erase_if(kept, [&](int first) { return last_readers[first] >= n; });
    const int first = repeats[n];
    const auto takes_room = [&](Value v) {
      return v && is_read[v.id] && !are_extents[v.id];
    };
    if (first >= 0 && last_readers[first] < n &&
        std::ranges::count(kept, first) == 0 &&
        std::ranges::any_of(node.outputs, takes_room)) {
      if (kept.size() < kMostKept) {
        kept.push_back(first);
      } else {
        repeats[n] = -1;
      }
    }
    for (size_t i = 0; i < node.inputs.size() && repeats[n] < 0; ++i) {
      if (node.Reads(i)) is_read[node.inputs[i].id] = true;
    }
  }
}

}  // namespace

void MergeCommonSubexpressions(Graph& graph, const Values& results) {
  std::vector<int> repeats = FindRepeats(graph, results);
  if (std::ranges::count(repeats, -1) == std::ssize(repeats)) return;
  LimitWhatIsKept(graph, repeats);
  Values same(graph.num_values());
  for (size_t n = 0; n < repeats.size(); ++n) {
    Node& node = graph.nodes[n];
    for (Value& input : node.inputs) {
      if (input && same[input.id]) input = same[input.id];
    }
    if (repeats[n] < 0) continue;
    const Node& first = graph.nodes[repeats[n]];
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
