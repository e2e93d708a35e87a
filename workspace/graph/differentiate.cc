// Reverse-mode differentiation of a graph.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/rule_call.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/graph/region_gradient.h"

namespace doppio {
namespace {

// Calls visit(i, value) for each input or output through which gradients flow.
template <class Visit>
void ForSmoothInputs(const Node& node, Visit visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] && (node.control || !node.InputIs(i, kNoGradient))) {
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

class Differentiator {
 public:
  Differentiator(Graph& graph, std::vector<bool> active)
      : graph_(graph), active_(std::move(active)), totals_(active_.size()) {}

  // Adds at once, so that a value with many readers does not hold all its
  // terms.
  void AddTerm(Value value, Value term) {
    if (!term || !active_[value.id]) return;
    Value& total = totals_[value.id];
    total = total ? graph_.Op("Sum", {total, term}) : term;
  }

  Value Total(Value value) const { return totals_[value.id]; }

  // Passes the gradients of a node's outputs on to its inputs.
  void Propagate(size_t index) {
    const Node node = graph_.nodes[index];  // The list grows meanwhile.
    const auto is_active = [&](Value v) { return v && active_[v.id]; };
    if (std::ranges::none_of(node.inputs, is_active)) return;
    internal::RuleCall call = {graph_, node.inputs, node.outputs, node.args};
    call.wanted.resize(node.inputs.size());
    ForSmoothInputs(node,
                    [&](int i, Value v) { call.wanted[i] = active_[v.id]; });
    call.output_grads.resize(node.outputs.size());
    ForSmoothOutputs(node,
                     [&](int i, Value v) { call.output_grads[i] = Total(v); });
    for (const Value gradient : call.output_grads)
      call.unread.push_back(static_cast<bool>(gradient));
    if (std::ranges::count(call.wanted, true) == 0 ||
        std::ranges::count(call.unread, true) == 0) {
      return;
    }
    graph_.origin = node.origin;
    if (node.control) {
      const Values gradients =
          DifferentiateRegions(graph_, index, call.output_grads, call.wanted);
      for (size_t i = 0; i < gradients.size(); ++i)
        AddTerm(node.inputs[i], gradients[i]);
      return;
    }
    call.input_grads.resize(node.inputs.size());
    call.unset = call.wanted;
    call.new_value = [this] { return graph_.NewValue(); };
    call.scan = std::bind_front(AppendScan, std::ref(graph_));

    const Schema& schema = node.schema();
    DOPPIO_ENFORCE(node.kind->gradient, ErrorCode::kNoGradient,
                   "{} has no gradient{}{}", schema.name,
                   schema.no_gradient_reason.empty() ? "" : ": ",
                   schema.no_gradient_reason);
    GradientBuilder builder(call);
    node.kind->gradient(node.kind->Create(node.args).get(), builder);
    graph_.nodes[index].outputs = call.outputs;
    ForSmoothOutputs(node, [&](int i, Value) {
      DOPPIO_ENFORCE(!call.unread[i], ErrorCode::kNoGradient,
                     "{} has no gradient through its output {}", schema.name,
                     schema.output(i).name);
    });
    ForSmoothInputs(node, [&](int i, Value input) {
      DOPPIO_ENFORCE(!call.unset[i], ErrorCode::kNoGradient,
                     "{} has no gradient for its input {}", schema.name,
                     schema.input(i).name);
      AddTerm(input, call.input_grads[i]);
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
                     const Values& wrt, size_t* num_forward_nodes) {
  std::vector<bool> active = GradientPath(graph, of, wrt);
  SplitCheckpointedScans(graph, active);
  std::vector<Node> replaced = ExpandWhereNoRule(graph, active);
  const size_t num_forward = graph.nodes.size();
  if (num_forward_nodes) *num_forward_nodes = num_forward;
  const std::vector<int> producers = Producers(graph);
  Differentiator differentiator(graph, GradientPath(graph, of, wrt));
  const int outer_origin = graph.origin;
  for (size_t i = 0; i < of.size(); ++i) {
    const int producer = producers[of[i].id];
    graph.origin = producer < 0 ? -1 : graph.nodes[producer].origin;
    differentiator.AddTerm(
        of[i], i < seeds.size() && seeds[i]
                   ? graph.Op("EnsureLike", {seeds[i], of[i]})
                   : graph.Op("FillLike", {of[i]}, {{"value", 1.0}}));
  }
  for (size_t i = num_forward; i-- > 0;) {
    try {
      differentiator.Propagate(i);
    } catch (Error& error) {
      error.AddContext(graph.Place(graph.nodes[i]));
      throw;
    }
  }
  graph.origin = outer_origin;
  Values gradients;
  for (const Value value : wrt) {
    gradients.push_back(differentiator.Total(value));
  }
  RestoreSingles(graph, num_forward, std::move(replaced));
  return gradients;
}

}  // namespace doppio
