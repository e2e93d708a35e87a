#include <algorithm>
#include <locale>
#include <map>
#include <utility>

#include "doppio/workspace/kfac/find_tags.h"

namespace doppio::kfac {
namespace {

// Rebuilds a graph node by node, letting new operators take over a value.
class Inserter {
 public:
  explicit Inserter(Graph& graph)
      : graph_(graph),
        nodes_(std::exchange(graph.nodes, {})),
        latest_(graph.num_values()) {}

  template <class After>
  void Rebuild(const After& after) {
    for (Node& node : nodes_) {
      Node current = node;
      current.inputs = Latest(node.inputs);
      graph_.nodes.push_back(std::move(current));
      after(node);
    }
  }

  Values Latest(Values values) const {
    for (Value& value : values) {
      if (value && value.id < std::ssize(latest_) && latest_[value.id])
        value = latest_[value.id];
    }
    return values;
  }

  // Appends an operator that works in place on its first input.
  void Follow(std::string_view type, const Values& inputs,
              const Arguments& args) {
    const Value old = inputs[0], next = graph_.Op(type, Latest(inputs), args);
    const std::string name = graph_.names[next.id] = graph_.names[old.id];
    if (graph_.Last(name) == Latest({old})[0]) graph_.last[name] = next;
    latest_[old.id] = next;
  }

 private:
  Graph& graph_;
  std::vector<Node> nodes_;
  Values latest_;
};

}  // namespace

void SeparateActivations(Graph& graph, Values& results) {
  Inserter inserter(graph);
  inserter.Rebuild([&](const Node& node) {
    std::string activation(node.Text("activation"));
    if (activation.empty() || activation == "none") return;
    Node bare = graph.nodes.back();
    bare.args = node.args.Without("activation");
    bare.is_original = false;
    // An RNN's is part of each step.
    if (bare.Text("activation") != "none") return;
    graph.nodes.back() = std::move(bare);
    activation[0] = std::toupper(activation[0], std::locale::classic());
    inserter.Follow(activation, {node.outputs[0]}, {});
  });
  results = inserter.Latest(results);
}

void InsertTags(Graph& graph, const std::vector<NewTag>& tags,
                Values& results) {
  std::multimap<int, const NewTag*> by_value;
  for (const NewTag& tag : tags) by_value.emplace(tag.inputs[0].id, &tag);
  Inserter inserter(graph);
  inserter.Rebuild([&](const Node& node) {
    for (const Value output : node.outputs) {
      for (auto [entry, end] = by_value.equal_range(output.id); entry != end;
           ++entry) {
        NewTag tag = *entry->second;
        if (tag.needs_bare_result) {
          Values inputs = inserter.Latest(node.inputs);
          for (size_t i = 1; i < std::min<size_t>(3, inputs.size()); ++i) {
            if (inputs[i])
              inputs[i] = graph.Op("FillLike", {inputs[i]},
                                   {{"value", i == 1 ? 1.0 : 0.0}});
          }
          tag.inputs[1] = graph.Op(node.type(), inputs, node.args);
        }
        inserter.Follow(tag.type, tag.inputs, tag.args);
      }
    }
  });
  results = inserter.Latest(results);
}

}  // namespace doppio::kfac
