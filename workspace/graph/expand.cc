// Replacing operators with their definitions in terms of others.

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/rule_call.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/region.h"

namespace doppio {
namespace {

// Whether an output is a new version of a blob among the inputs.
bool OverwritesInput(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.outputs, [&](Value output) {
    return output && std::ranges::any_of(node.inputs, [&](Value input) {
             return input && !graph.names[input.id].empty() &&
                    graph.names[input.id] == graph.names[output.id];
           });
  });
}

// What an Expand has emitted. It sees only arguments and which ports are given,
// so this serves every node that is the same in those.
struct Expansion {
  // The values below node.inputs.size() stand for the node's inputs.
  Expansion(const Registry& registry, const Node& given) : node(given) {
    Graph graph(registry);
    Values inputs;
    for (const Value input : node.inputs) {
      const Value stand_in = graph.NewValue();
      inputs.push_back(input ? stand_in : Value());
    }
    internal::RuleCall call = {graph, inputs, node.outputs, node.args};
    call.scan = std::bind_front(AppendScan, std::ref(graph));
    Builder builder(call);
    node.kind->expand(node.kind->Create(node.args).get(), builder);
    parts = std::move(graph.nodes);
    results = std::move(call.results);
    num_values = graph.num_values();
  }

  bool Serves(const Node& other) const {
    const auto is_given = [](Value value) { return value.id >= 0; };
    return node.kind == other.kind && node.args == other.args &&
           std::ranges::equal(node.inputs, other.inputs, {}, is_given,
                              is_given) &&
           std::ranges::equal(node.outputs, other.outputs, {}, is_given,
                              is_given);
  }

  Node node;
  std::vector<Node> parts;
  Values results;  // Empty if it declines.
  int num_values;
};

class Expander {
 public:
  Expander(Graph& graph, const std::function<bool(const Node&)>& chosen)
      : graph_(graph), chosen_(chosen) {}

  // It recurses as deep as operators are defined by each other, not as the net.
  void Append(Node node, int depth = 0) {
    std::vector<Node> parts;
    bool expands = node.kind->expand && chosen_(node);
    try {
      DOPPIO_ENFORCE(!expands || depth < 32, "its expansion never ends");
      expands = expands && PartsOf(node, parts);
    } catch (Error& error) {
      error.AddContext(graph_.Place(node));
      throw;
    }
    if (!expands) graph_.nodes.push_back(std::move(node));
    for (Node& part : parts) Append(std::move(part), depth + 1);
  }

 private:
  const Expansion& ExpansionOf(const Node& node) {
    std::optional<Expansion>& known =
        known_[node.args.Hash() + reinterpret_cast<uintptr_t>(node.kind) +
               node.inputs.size()];
    if (!known || !known->Serves(node)) known.emplace(*graph_.registry, node);
    return *known;
  }

  // Returns false if the operator declines.
  bool PartsOf(const Node& node, std::vector<Node>& parts) {
    const Expansion& expansion = ExpansionOf(node);
    if (expansion.results.empty()) return false;
    // By value of the expansion: the graph's.
    values_ = node.inputs;
    values_.resize(expansion.num_values);
    // A blob's old version must be done with when its new one is written, which
    // among several outputs only copies at the end ensure. They cost nothing.
    const bool copies =
        node.outputs.size() > 1 && OverwritesInput(graph_, node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i]) continue;
      const Value result = expansion.results[i];
      DOPPIO_ENFORCE(result, "it cannot give the output {}",
                     node.schema().output(i).name);
      if (!copies && !values_[result.id]) values_[result.id] = node.outputs[i];
    }
    parts = expansion.parts;
    for (Node& part : parts) {
      part.origin = node.origin;
      for (Values* side : {&part.inputs, &part.outputs}) {
        for (Value& value : *side) {
          if (value && !values_[value.id])
            values_[value.id] = graph_.NewValue();
          if (value) value = values_[value.id];
        }
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      if (!output || values_[expansion.results[i].id] == output) continue;
      parts.push_back({&graph_.registry->Get("Copy"),
                       {values_[expansion.results[i].id]},
                       {output},
                       {},
                       node.origin});
    }
    return true;
  }

  Graph& graph_;
  const std::function<bool(const Node&)>& chosen_;
  std::unordered_map<size_t, std::optional<Expansion>> known_;  // By hash.
  Values values_;
};

}  // namespace

void ExpandNodes(Graph& graph, const std::function<bool(const Node&)>& chosen) {
  std::vector<Node> old = std::exchange(graph.nodes, {});
  // Pages that stay unused cost nothing, and moving a long list does.
  graph.nodes.reserve(4 * old.size());
  graph.names.reserve(5 * old.size());
  Expander expander(graph, chosen);
  for (Node& node : old) expander.Append(std::move(node));
}

void ExpandComposites(Graph& graph) {
  ExpandNodes(graph, [](const Node& n) { return n.kind->is_composite(); });
}

void ExpandForDevice(Graph& graph, const Device* device) {
  // Within an expansion such an operator may stand for the shapes alone, unless
  // it is another operator's gradient.
  const auto does_work = [&](const Node& n) {
    return n.is_original || (!n.schema().gradient_of.empty() && n.origin >= 0 &&
                             graph.source->op(n.origin).type() != n.type());
  };
  ExpandNodes(graph, [&](const Node& n) {
    return n.kind->is_composite() ||
           (n.schema().expands_on_device && does_work(n) &&
            WantedDevice(graph, n, device).is_accelerator());
  });
}

}  // namespace doppio
