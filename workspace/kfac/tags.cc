#include "doppio/workspace/kfac/tags.h"

#include <algorithm>
#include <locale>
#include <map>
#include <utility>

#include "doppio/workspace/kfac/blocks.h"
#include "doppio/workspace/kfac/find_tags.h"
#include "doppio/workspace/train/parameters.h"

namespace doppio {
namespace kfac {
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

// A layer's tag must come before its activation.
void SeparateActivations(Graph& graph) {
  Inserter inserter(graph);
  inserter.Rebuild([&](const Node& node) {
    std::string activation(node.Text("activation"));
    if (activation.empty() || activation == "none") return;
    graph.nodes.back().args = node.args.Without("activation");
    graph.nodes.back().is_original = false;
    activation[0] = std::toupper(activation[0], std::locale::classic());
    inserter.Follow(activation, {node.outputs[0]}, {});
  });
}

void Insert(Graph& graph, const std::vector<NewTag>& tags) {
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
}

}  // namespace
}  // namespace kfac

std::string_view CurvatureBlock::kind_name() const {
  constexpr std::string_view kNames[] = {"dense", "conv2d", "scale_and_shift",
                                         "generic"};
  return kNames[static_cast<int>(kind)];
}

TaggedNet TagNet(const NetDef& net, const Workspace& workspace,
                 const std::string& loss,
                 const std::vector<std::string>& frozen) {
  Graph graph = ToGraph(net, workspace.registry());
  const std::vector<std::string> parameters =
      train::TrainableParameters(graph, workspace, loss, frozen);
  kfac::SeparateActivations(graph);

  TaggedNet tagged;
  const kfac::NetAnalysis before(graph, workspace, loss, parameters);
  std::vector<kfac::NewTag> tags = kfac::FindLayers(before);
  if (std::ranges::count(graph.nodes, "LossTag", &Node::type) == 0) {
    std::ranges::move(kfac::FindLosses(before, tagged.untagged_loss),
                      std::back_inserter(tags));
  }
  kfac::Insert(graph, tags);
  tagged.net = ToNetDef(graph);
  const std::vector<kfac::Block> blocks = kfac::BlocksOf(
      {std::move(graph), workspace, loss, parameters}, parameters);
  tagged.blocks.assign(blocks.begin(), blocks.end());
  return tagged;
}

}  // namespace doppio
