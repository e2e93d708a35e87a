#include "doppio/workspace/graph/analysis.h"

#include <algorithm>
#include <ranges>

#include "doppio/workspace/graph/region.h"

namespace doppio {
namespace {

// The flags of a port that does not count.
unsigned Barrier(Edges edges) {
  return edges == Edges::kElements ? kShapeOnly : kNoGradient;
}

std::vector<bool> FlagsOf(const Values& ports,
                          const std::vector<bool>& marked) {
  std::vector<bool> flags;
  for (const Value port : ports) flags.push_back(port && marked[port.id]);
  return flags;
}

void Mark(const Values& ports, const std::vector<bool>& flags,
          std::vector<bool>& marked) {
  for (const Value port : Selected(ports, flags)) {
    if (port) marked[port.id] = true;
  }
}

std::vector<bool> Marked(const Graph& graph, const Values& values) {
  std::vector<bool> marked(graph.num_values());
  for (const Value value : values) {
    if (value) marked[value.id] = true;
  }
  return marked;
}

// Calls visit(id) for each of the node's inputs, or outputs, that counts.
template <class Visit>
void ForInputs(const Node& node, Edges edges, Visit visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] &&
        (edges == Edges::kAll || !node.InputIs(i, Barrier(edges))))
      visit(node.inputs[i].id);
  }
}
template <class Visit>
void ForOutputs(const Node& node, Edges edges, Visit visit) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] &&
        (edges == Edges::kAll || node.schema().outputs.empty() ||
         !node.schema().output(i).Is(Barrier(edges))))
      visit(node.outputs[i].id);
  }
}

// Whether a node must run. An output that depends on shapes alone may still
// take a run.
bool IsLive(const Node& node, const std::vector<bool>& live) {
  bool is_live = node.has_effects();
  ForOutputs(node, Edges::kAll, [&](int id) { is_live |= live[id]; });
  return is_live;
}

void DropUnreadOutputs(Node& node, const std::vector<bool>& live) {
  if (node.control) return PruneRegions(node, FlagsOf(node.outputs, live));
  for (size_t i = 0; i < node.outputs.size() && !node.works_on_blobs(); ++i) {
    const Port& port = node.schema().output(i);
    Value& output = node.outputs[i];
    if (output && !live[output.id] && port.Is(kOptional) && !port.Is(kSwitch))
      output = Value();
  }
}

}  // namespace

std::vector<bool> Descendants(const Graph& graph, const Values& values,
                              Edges edges) {
  std::vector<bool> marked = Marked(graph, values);
  for (const Node& node : graph.nodes) {
    if (node.control && edges == Edges::kGradients) {
      const std::vector<bool> from = FlagsOf(node.inputs, marked);
      if (std::ranges::count(from, true) == 0) continue;
      Mark(node.outputs, GradientDescendants(*node.control, from).outputs,
           marked);
      continue;
    }
    bool any = false;
    ForInputs(node, edges, [&](int id) { any |= marked[id]; });
    if (any) ForOutputs(node, edges, [&](int id) { marked[id] = true; });
  }
  return marked;
}

std::vector<bool> Ancestors(const Graph& graph, const Values& values,
                            Edges edges) {
  std::vector<bool> marked = Marked(graph, values);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    bool any = false;
    ForOutputs(node, edges, [&](int id) { any |= marked[id]; });
    if (!any) continue;
    if (node.control && edges == Edges::kGradients) {
      const std::vector<bool> from = FlagsOf(node.outputs, marked);
      Mark(node.inputs, GradientAncestors(*node.control, from).inputs, marked);
    } else {
      ForInputs(node, edges, [&](int id) { marked[id] = true; });
    }
  }
  return marked;
}

std::vector<bool> GradientPath(const Graph& graph, const Values& of,
                               const Values& wrt) {
  std::vector<bool> path = Descendants(graph, wrt, Edges::kGradients);
  const std::vector<bool> reached = Ancestors(graph, of, Edges::kGradients);
  for (size_t id = 0; id < path.size(); ++id)
    path[id] = path[id] && reached[id];
  return path;
}

std::vector<bool> NeededByShapeRules(const Graph& graph) {
  Values needed;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size() && !node.works_on_blobs(); ++i) {
      if (node.InputIs(i, kValue)) needed.push_back(node.inputs[i]);
    }
  }
  return Ancestors(graph, needed, Edges::kElements);
}

std::vector<bool> ShapedBy(Graph graph, const Values& values) {
  ExpandComposites(graph);
  const std::vector<bool> has_data =
      Descendants(graph, values, Edges::kElements);
  Values shaped;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && has_data[node.inputs[i].id] &&
          (node.works_on_blobs() || node.InputIs(i, kValue)))
        shaped.insert(shaped.end(), node.outputs.begin(), node.outputs.end());
    }
  }
  return Descendants(graph, shaped, Edges::kAll);
}

bool MayRepeat(const Graph& graph, const Node& node) {
  if (!node.is_pure() || !node.kind->is_composite()) return node.is_pure();
  Graph alone(*graph.registry, graph.source);
  Node& copy = alone.nodes.emplace_back(node);
  for (Values* side : {&copy.inputs, &copy.outputs}) {
    for (Value& value : *side) value = value ? alone.NewValue() : value;
  }
  ExpandComposites(alone);
  return std::ranges::all_of(alone.nodes, &Node::is_pure);
}

std::vector<int> Producers(const Graph& graph) {
  std::vector<int> producers(graph.num_values(), -1);
  for (int n = 0; n < std::ssize(graph.nodes); ++n)
    ForOutputs(graph.nodes[n], Edges::kAll, [&](int id) { producers[id] = n; });
  return producers;
}

std::vector<bool> LiveValues(const Graph& graph, const Values& results,
                             Edges edges) {
  std::vector<bool> live = Marked(graph, results);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (IsLive(node, live))
      ForInputs(node, edges, [&](int id) { live[id] = true; });
  }
  return live;
}

void RemoveDeadNodes(Graph& graph, const Values& results, Edges edges) {
  std::vector<bool> live = Marked(graph, results);
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (!IsLive(node, live)) continue;
    // First, because pruning a region may spare some of its inputs.
    if (edges == Edges::kAll) DropUnreadOutputs(node, live);
    ForInputs(node, edges, [&](int id) { live[id] = true; });
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return !IsLive(node, live); });
}

UseLists::UseLists(const Graph& graph)
    : graph_(&graph), values_(graph.num_values()) {
  for (int n = 0; n < std::ssize(graph.nodes); ++n) Add(n);
}

void UseLists::Connect(int node, size_t i) {
  const Node& user = graph_->nodes[node];
  Entry& uses = values_[user.inputs[i].id];
  uses.num_reads += user.Reads(i);
  links_.push_back({{node, static_cast<int>(i)}, uses.last_link});
  uses.last_link = static_cast<int>(links_.size()) - 1;
}

void UseLists::Add(int node) {
  values_.resize(graph_->num_values());
  present_.resize(graph_->nodes.size());
  present_[node] = true;
  const Node& added = graph_->nodes[node];
  for (size_t i = 0; i < added.inputs.size(); ++i) {
    if (added.inputs[i]) Connect(node, i);
  }
  ForOutputs(added, Edges::kAll, [&](int id) { values_[id].producer = node; });
}

void UseLists::Remove(int node) {
  present_[node] = false;
  const Node& removed = graph_->nodes[node];
  ForInputs(removed, Edges::kElements,
            [&](int id) { --values_[id].num_reads; });
  ForOutputs(removed, Edges::kAll, [&](int id) {
    if (values_[id].producer == node) values_[id].producer = -1;
  });
}

void UseLists::Reconnect(int node, size_t i, Value old) {
  values_[old.id].num_reads -= graph_->nodes[node].Reads(i);
  Connect(node, i);
}

std::vector<UseLists::Use> UseLists::UsesOf(Value value) const {
  std::vector<Use> uses;
  for (int link = values_[value.id].last_link; link >= 0;
       link = links_[link].previous) {
    const Use& use = links_[link].use;
    if (present_[use.node] &&
        graph_->nodes[use.node].inputs[use.input] == value)
      uses.push_back(use);
  }
  return uses;
}

}  // namespace doppio
