// Moving work out of a Scan's body.

#include <algorithm>
#include <utility>

#include "doppio/core/internal/log.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

bool IsScan(const Node& node) {
  return node.control && node.control->kind == ControlFlow::Kind::kScan;
}

// A Scan from whose body nodes are taken, and whose inputs grow meanwhile.
class OpenScan {
 public:
  explicit OpenScan(const Node& node)
      : node_(node), flow_(*node.control), inputs_(node.inputs) {
    ExpandComposites(body());
    LiftLoopInvariants(body());
    const Region& region = flow_.body();
    captured_.resize(body().num_values());
    sequence_.resize(body().num_values());
    for (int i = flow_.num_carried; i < std::ssize(inputs_); ++i) {
      (i < flow_.first_captured() ? sequence_
                                  : captured_)[region.inputs[i].id] =
          inputs_[i];
    }
    // The rest only give shapes, and perhaps from stand-ins.
    is_live_ = LiveValues(body(), region.outputs, Edges::kElements);
    const std::vector<bool> shapes_need = NeededByShapeRules(body());
    for (size_t id = 0; id < is_live_.size(); ++id)
      is_live_[id] = is_live_[id] || shapes_need[id];
  }

  // Calls lift(node) for each node that could move, and drops it from the body
  // if that returns true. Returns whether it ever did.
  template <class Lift>
  bool TakeNodes(const Lift& lift) {
    const auto is_live = [&](Value v) { return v && is_live_[v.id]; };
    std::vector<Node> nodes = std::exchange(body().nodes, {});
    for (Node& node : nodes) {
      if (node.is_pure() && !node.works_on_blobs() &&
          std::ranges::any_of(node.outputs, is_live) && lift(node)) {
        DOPPIO_LOG("lifted {} out of its loop", body().Place(node));
      } else {
        body().nodes.push_back(std::move(node));
      }
    }
    return body().nodes.size() < nodes.size();
  }

  // The value outside of which this is a row, or none.
  Value SequenceOf(Value value) const { return sequence_[value.id]; }

  // The node with its inputs from `first` on as they are outside, and with no
  // outputs yet. None unless all those are captured.
  std::optional<Node> Outside(Node node, size_t first) const {
    for (size_t i = first; i < node.inputs.size(); ++i) {
      Value& input = node.inputs[i];
      if (input && !(input = captured_[input.id])) return std::nullopt;
    }
    node.outputs.clear();
    node.origin = node_.origin;
    node.is_original = false;
    return node;
  }

  void Capture(Value inside, Value outside) {
    captured_[inside.id] = outside;
    AddInput(std::ssize(inputs_), inside, outside);
  }
  void Scan(Value inside, Value outside) {
    sequence_[inside.id] = outside;
    AddInput(flow_.first_captured(), inside, outside);
    ++flow_.num_scanned;
  }

  Node Close() && {
    Node node =
        ControlNode(std::move(flow_), inputs_, node_.outputs, node_.origin);
    node.random_stream = node_.random_stream;
    node.is_original = node_.is_original;
    PruneRegions(node);
    return node;
  }

 private:
  Graph& body() { return flow_.regions[0].graph; }

  void AddInput(int64_t at, Value inside, Value outside) {
    Values& ports = flow_.regions[0].inputs;
    ports.insert(ports.begin() + at, inside);
    inputs_.insert(inputs_.begin() + at, outside);
  }

  const Node node_;
  ControlFlow flow_;
  Values inputs_;
  // By value of the body.
  Values captured_, sequence_;
  std::vector<bool> is_live_;
};

// The node for all of a sequence's rows at once, without its output.
std::optional<Node> ForAllRows(const Rewriter& graph, const OpenScan& scan,
                               const Node& node) {
  const AnyEquivalenceRule& rule = node.schema().stacked_form;
  if (!rule || node.outputs.size() != 1 || !scan.SequenceOf(node.inputs[0]))
    return std::nullopt;
  std::optional<Node> lifted = scan.Outside(node, 1);
  if (!lifted) return std::nullopt;
  lifted->inputs[0] = scan.SequenceOf(node.inputs[0]);
  std::vector<int> ranks;
  for (const Value input : lifted->inputs)
    ranks.push_back(input ? graph.pattern(input).rank : 0);
  --ranks[0];
  std::optional<Equivalent> equivalent =
      rule(node.kind->Create(node.args).get(), node.args, ranks);
  if (!equivalent) return std::nullopt;
  lifted->args = std::move(equivalent->args);
  if (!equivalent->type.empty())
    lifted->kind = &graph.graph().registry->Get(equivalent->type);
  return lifted;
}

}  // namespace

void LiftLoopInvariants(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, IsScan)) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (!IsScan(node)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    OpenScan scan(node);
    scan.TakeNodes([&](const Node& inside) {
      std::optional<Node> lifted = scan.Outside(inside, 0);
      if (!lifted) return false;
      for (const Value output : inside.outputs) {
        lifted->outputs.push_back(output ? graph.NewValue() : Value());
        if (output) scan.Capture(output, lifted->outputs.back());
      }
      graph.nodes.push_back(std::move(*lifted));
      return true;
    });
    graph.nodes.push_back(std::move(scan).Close());
  }
}

void LiftRowProducts(Rewriter& graph) {
  graph.ForEachNode([&](int n) {
    // With checkpoints, memory matters more than time.
    if (!IsScan(graph.node(n)) || graph.node(n).control->checkpoint_every > 0)
      return;
    OpenScan scan(graph.node(n));
    const bool has_lifted = scan.TakeNodes([&](const Node& inside) {
      std::optional<Node> lifted = ForAllRows(graph, scan, inside);
      if (!lifted) return false;
      const Value rows = lifted->outputs.emplace_back(graph.NewValue());
      // Left unread, it is dropped again.
      if (!graph.AddIfItFits(std::move(*lifted)) || graph.pattern(rows).is_vast)
        return false;
      scan.Scan(inside.outputs[0], rows);
      return true;
    });
    if (!has_lifted) return;
    graph.Erase(n);
    graph.Add(std::move(scan).Close());
  });
}

}  // namespace doppio::passes
