// Reverse-mode differentiation of a graph.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

// Calls visit(i, value) for each input or output through which gradients flow.
template <class Visit>
void ForSmoothInputs(const Node& node, Visit visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] && !node.kind->schema.input(i).Is(kNoGradient)) {
      visit(static_cast<int>(i), node.inputs[i]);
    }
  }
}
template <class Visit>
void ForSmoothOutputs(const Node& node, Visit visit) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] && !node.kind->schema.output(i).Is(kNoGradient)) {
      visit(static_cast<int>(i), node.outputs[i]);
    }
  }
}

// By value: whether it lies on a path from one of `wrt` to one of `of`.
std::vector<bool> Active(const Graph& graph, const Values& of,
                         const Values& wrt) {
  std::vector<bool> varies(graph.num_values()), active(graph.num_values());
  for (const Value value : wrt) varies[value.id] = true;
  for (const Node& node : graph.nodes) {
    bool any = false;
    ForSmoothInputs(node, [&](int, Value v) { any |= varies[v.id]; });
    if (any) ForSmoothOutputs(node, [&](int, Value v) { varies[v.id] = true; });
  }
  for (const Value value : of) active[value.id] = varies[value.id];
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    bool any = false;
    ForSmoothOutputs(node, [&](int, Value v) { any |= active[v.id]; });
    if (!any) continue;
    ForSmoothInputs(node, [&](int, Value v) { active[v.id] = varies[v.id]; });
  }
  return active;
}

class Differentiator {
 public:
  Differentiator(Graph& graph, std::vector<bool> active)
      : graph_(graph), active_(std::move(active)), totals_(active_.size()) {}

  // Adds at once, so that a value with many readers does not hold all its
  // terms.
  void AddTerm(Value value, Value term, int origin) {
    if (!term || !active_[value.id]) return;
    Value& total = totals_[value.id];
    total = total ? graph_.Add("Sum", {total, term}, {}, 1, origin)[0] : term;
  }

  Value Total(Value value) const { return totals_[value.id]; }

  // Passes the gradients of a node's outputs on to its inputs.
  void Propagate(size_t index) {
    const Node node = graph_.nodes[index];  // The list grows meanwhile.
    std::vector<bool> wanted(node.inputs.size());
    ForSmoothInputs(node, [&](int i, Value v) { wanted[i] = active_[v.id]; });
    if (std::ranges::count(wanted, true) == 0) return;
    Values arrived(node.outputs.size());
    ForSmoothOutputs(node, [&](int i, Value v) { arrived[i] = Total(v); });
    if (std::ranges::all_of(arrived, [](Value v) { return !v; })) return;

    const Schema& schema = node.kind->schema;
    DOPPIO_ENFORCE(node.kind->gradient, "{} has no gradient{}{}", schema.name,
                   schema.no_gradient_reason.empty() ? "" : ": ",
                   schema.no_gradient_reason);
    GradientBuilder builder(node.inputs, node.outputs, arrived, wanted,
                            node.args, graph_.num_values());
    node.kind->gradient(node.kind->Create(node.args).get(), builder);
    AppendEmitted(graph_, builder, node.origin, graph_.nodes);
    graph_.nodes[index].outputs = builder.outputs();
    ForSmoothOutputs(node, [&](int i, Value) {
      DOPPIO_ENFORCE(!arrived[i] || builder.was_read(i),
                     "{} has no gradient through its output {}", schema.name,
                     schema.output(i).name);
    });
    ForSmoothInputs(node, [&](int i, Value input) {
      DOPPIO_ENFORCE(!wanted[i] || builder.was_set(i),
                     "{} has no gradient for its input {}", schema.name,
                     schema.input(i).name);
      AddTerm(input, builder.input_grads()[i], node.origin);
    });
  }

 private:
  Graph& graph_;
  const std::vector<bool> active_;
  Values totals_;
};

// Expands the active nodes that have no rule, and returns those nodes.
std::vector<Node> ExpandWhereNoRule(Graph& graph,
                                    const std::vector<bool>& active) {
  std::vector<Node> replaced;
  ExpandNodes(graph, [&](const Node& node) {
    if (node.kind->gradient) return false;
    // Values that are new belong to an expansion under way.
    bool chosen = false;
    ForSmoothOutputs(node, [&](int, Value v) {
      chosen |= v.id >= static_cast<int>(active.size()) || active[v.id];
    });
    if (chosen && node.is_original) replaced.push_back(node);
    return chosen;
  });
  return replaced;
}

// An operator that expanded to a single one may as well stay as it was written.
void RestoreSingles(Graph& graph, size_t num_forward,
                    std::vector<Node> originals) {
  std::unordered_map<int, std::vector<size_t>> parts;
  for (size_t i = 0; i < num_forward; ++i) {
    if (!graph.nodes[i].is_original) parts[graph.nodes[i].origin].push_back(i);
  }
  for (Node& original : originals) {
    const std::vector<size_t>& own = parts[original.origin];
    if (own.size() == 1 && graph.nodes[own[0]].outputs == original.outputs) {
      graph.nodes[own[0]] = std::move(original);
    }
  }
}

}  // namespace

Values Differentiate(Graph& graph, const Values& of, const Values& seeds,
                     const Values& wrt) {
  std::vector<Node> replaced = ExpandWhereNoRule(graph, Active(graph, of, wrt));
  const size_t num_forward = graph.nodes.size();
  const std::vector<int> producers = Producers(graph);
  Differentiator differentiator(graph, Active(graph, of, wrt));
  for (size_t i = 0; i < of.size(); ++i) {
    const int producer = producers[of[i].id];
    const int origin = producer < 0 ? -1 : graph.nodes[producer].origin;
    differentiator.AddTerm(
        of[i],
        i < seeds.size() && seeds[i]
            ? graph.Add("EnsureLike", {seeds[i], of[i]}, {}, 1, origin)[0]
            : graph.Add("FillLike", {of[i]}, {{"value", 1.0}}, 1, origin)[0],
        origin);
  }
  for (size_t i = num_forward; i-- > 0;) {
    try {
      differentiator.Propagate(i);
    } catch (Error& error) {
      error.AddContext(graph.Place(graph.nodes[i]));
      throw;
    }
  }
  Values gradients;
  for (const Value value : wrt) {
    gradients.push_back(differentiator.Total(value));
  }
  RestoreSingles(graph, num_forward, std::move(replaced));
  return gradients;
}

}  // namespace doppio
