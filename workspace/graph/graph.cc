#include "doppio/workspace/graph/graph.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/text.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace {

Value Find(const std::unordered_map<std::string, Value>& values,
           const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? Value() : found->second;
}

template <class Names>
std::string Abridged(const Names& names) {
  constexpr int kMostShown = 8;
  std::vector<std::string> shown(
      names.begin(), names.begin() + std::min(names.size(), kMostShown));
  if (names.size() > kMostShown) shown.emplace_back("...");
  return Join(shown);
}

// Appends the node's expansion to `nodes`. Returns false if it declines.
bool AppendExpansion(Graph& graph, const Node& node, std::vector<Node>& nodes) {
  const int first_new = graph.num_values();
  Builder builder(node.inputs, node.outputs, node.args, first_new);
  node.kind->expand(node.kind->Create(node.args).get(), builder);
  if (builder.results().empty()) return false;
  const size_t first_node = nodes.size();
  AppendEmitted(graph, builder, node.origin, nodes);

  // A blob's old version must be done with when its new one is written, which
  // among several outputs only copies at the end ensure. They cost nothing.
  const bool overwrites =
      node.outputs.size() > 1 &&
      std::ranges::any_of(node.outputs, [&](Value output) {
        return output && std::ranges::any_of(node.inputs, [&](Value input) {
                 return input && !graph.names[input.id].empty() &&
                        graph.names[input.id] == graph.names[output.id];
               });
      });
  Values renamed(graph.num_values() - first_new);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value output = node.outputs[i], result = builder.results()[i];
    if (!output) continue;
    DOPPIO_ENFORCE(result, "it cannot give the output {}",
                   node.kind->schema.output(i).name);
    if (!overwrites && result.id >= first_new &&
        !renamed[result.id - first_new]) {
      renamed[result.id - first_new] = output;
    } else {
      nodes.push_back(
          {&graph.registry->Get("Copy"), {result}, {output}, {}, node.origin});
    }
  }
  for (size_t i = first_node; i < nodes.size(); ++i) {
    for (Values* side : {&nodes[i].inputs, &nodes[i].outputs}) {
      for (Value& value : *side) {
        if (value.id >= first_new && renamed[value.id - first_new]) {
          value = renamed[value.id - first_new];
        }
      }
    }
  }
  return true;
}

// It recurses as deep as operators are defined by each other, not as the net.
void AppendExpanded(Graph& graph, Node node,
                    const std::function<bool(const Node&)>& chosen, int depth,
                    std::vector<Node>& nodes) {
  std::vector<Node> parts;
  bool expanded = false;
  if (node.kind->expand && chosen(node)) {
    try {
      DOPPIO_ENFORCE(depth < 32, "its expansion never ends");
      expanded = AppendExpansion(graph, node, parts);
    } catch (Error& error) {
      error.AddContext(graph.Place(node));
      throw;
    }
  }
  if (!expanded) nodes.push_back(std::move(node));
  for (Node& part : parts) {
    AppendExpanded(graph, std::move(part), chosen, depth + 1, nodes);
  }
}

}  // namespace

Value Graph::NewValue(std::string name) {
  names.push_back(std::move(name));
  return {num_values() - 1};
}

Value Graph::Last(const std::string& name) const { return Find(last, name); }

Value Graph::Fed(const std::string& name) const { return Find(fed, name); }

Value Graph::Read(const std::string& name) {
  Value& value = last[name];
  if (!value) fed[name] = value = NewValue(name);
  return value;
}

Value Graph::Write(const std::string& name) {
  return last[name] = NewValue(name);
}

Values Graph::Add(std::string_view type, const Values& inputs,
                  const Arguments& args, int num_outputs, int origin) {
  Builder builder({}, {}, {}, num_values());
  Values outputs = builder.Op(type, inputs, args, num_outputs);
  AppendEmitted(*this, builder, origin, nodes);
  return outputs;
}

std::string Graph::Place(const Node& node) const {
  std::string place =
      source->name().empty() ? "" : fmt::format("net \"{}\", ", source->name());
  if (node.origin < 0) return place + node.type();
  const OperatorDef& def = source->op(node.origin);
  place += fmt::format("op {} {}({}) -> {}", node.origin, def.type(),
                       Abridged(def.input()), Abridged(def.output()));
  const bool part =
      node.kind && node.type() != def.type() && node.type() != "Formula";
  return part ? place + ", in its " + node.type() : place;
}

std::vector<int> Producers(const Graph& graph) {
  std::vector<int> producers(graph.num_values(), -1);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Value output : graph.nodes[i].outputs) {
      if (output) producers[output.id] = static_cast<int>(i);
    }
  }
  return producers;
}

void AppendEmitted(Graph& graph, const Builder& builder, int origin,
                   std::vector<Node>& nodes) {
  graph.names.resize(builder.next_id());
  for (const Builder::Emitted& emitted : builder.emitted()) {
    Node node = {&graph.registry->Get(emitted.type), emitted.inputs,
                 emitted.outputs, emitted.args, origin};
    while (!node.inputs.empty() && !node.inputs.back()) node.inputs.pop_back();
    Mistakes mistakes;
    CheckNode(node, mistakes);
    InContext(emitted.type, [&] { mistakes.ThrowIfAny(); });
    nodes.push_back(std::move(node));
  }
}

void CheckNode(const Node& node, Mistakes& mistakes) {
  const auto given = [](const Values& values) {
    std::vector<bool> present;
    for (const Value value : values) present.push_back(value.id >= 0);
    return present;
  };
  node.kind->CheckPorts(given(node.inputs), given(node.outputs), mistakes);
  node.kind->Create(node.args, mistakes);
}

void ExpandNodes(Graph& graph, const std::function<bool(const Node&)>& chosen) {
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    AppendExpanded(graph, std::move(node), chosen, 0, nodes);
  }
  graph.nodes = std::move(nodes);
}

void RemoveDeadNodes(Graph& graph, const Values& results, size_t first) {
  std::vector<bool> live(graph.num_values());
  const auto is_live = [&](Value value) { return value && live[value.id]; };
  const auto keep = [&](const Values& values) {
    for (const Value value : values) {
      if (value) live[value.id] = true;
    }
  };
  keep(results);
  for (size_t i = graph.nodes.size(); i-- > first;) {
    Node& node = graph.nodes[i];
    const Schema& schema = node.kind->schema;
    if (!schema.has_effects && std::ranges::none_of(node.outputs, is_live)) {
      node.kind = nullptr;
      continue;
    }
    keep(node.inputs);
    if (node.kind->run_on_blobs) continue;
    for (size_t j = 0; j < node.outputs.size(); ++j) {
      const Port& port = schema.output(j);
      if (!is_live(node.outputs[j]) && port.Is(kOptional) &&
          !port.Is(kSwitch)) {
        node.outputs[j] = Value();
      }
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return !node.kind; });
}

}  // namespace doppio
