// The layers within loops. The steps of a loop are repeated uses of a weight,
// so the statistics need each step's x and dy. A copy of the Scan stacks x. For
// dy the Scan adds a row of zeros to each step's y, and the gradient of all
// those zeros is the stack of dy. Their tag is an ordinary one, outside the
// loop.

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/kfac/find_tags.h"
#include "doppio/workspace/train/probe.h"

namespace doppio::kfac {
namespace {

void TagAllLayers(Graph& graph, Values& results, const Workspace& workspace,
                  const std::vector<std::string>& parameters);

// Its expansion is a Scan of dense layers. That has another such operator for
// its shapes, which is not an original.
bool IsRecurrent(const Node& node) {
  return node.is_original &&
         (node.type() == "LSTM" || node.type() == "GRU" ||
          node.type() == "RNN" || node.type() == "Recurrence");
}

bool IsFixedScan(const Node& node) {
  return node.control && node.control->kind == ControlFlow::Kind::kScan &&
         node.control->has_fixed_shapes;
}

Value JoinFirstAxes(Graph& graph, Value x) {
  const Value any =
      graph.Op("GivenTensorInt64Fill", {}, {{"shape", {1}}, {"values", {-1}}});
  const Value rest = graph.Op("Slice", {graph.Op("Shape", {x})},
                              {{"starts", {2}}, {"ends", {-1}}});
  return graph.Op("Reshape",
                  {x, graph.Op("Concat", {any, rest}, {{"axis", 0}})});
}

class ScanOpener {
 public:
  // `scan` is a node of `net`, and `graph` has those before it.
  ScanOpener(Graph& graph, const NetAnalysis& net, const Node& scan)
      : graph_(graph), net_(net), scan_(scan), flow_(*scan.control) {}

  // Appends the copy and the tags, and gives what takes the Scan's place.
  Node Open() {
    if (!TagBody()) return scan_;
    ControlFlow copy = flow_;
    copy.has_effects = false;
    train::RemoveEffects(copy.regions[0].graph);
    const std::vector<int> producers = Producers(body().graph);
    // The place of each in the body, and its inputs outside.
    std::vector<std::pair<size_t, Values>> tags;
    for (size_t n = 0; n < body().graph.nodes.size(); ++n) {
      const Node& tag = body().graph.nodes[n];
      Values inputs = tag.inputs;
      if (!IsLayerTag(tag) || !MoveOutside(inputs, 2, producers)) continue;
      for (const int i : {0, 1})
        copy.regions[0].outputs.push_back(tag.inputs[i]);
      tags.emplace_back(n, inputs);
    }
    if (tags.empty()) return scan_;

    const Values stacks = AppendControlNode(graph_, copy, scan_.inputs);
    Values inputs = scan_.inputs;
    for (size_t next = scan_.outputs.size(); auto& [n, outside] : tags) {
      Node& tag = body().graph.nodes[n];
      const Value zeros = graph_.Op("FillLike", {stacks[next++]});
      outside[0] = zeros;
      outside[1] = stacks[next++];
      // The other tags take the first axis for the examples.
      for (int i = 0; i < 2 && tag.type() != "DenseTag"; ++i)
        outside[i] = JoinFirstAxes(graph_, outside[i]);
      const Value tagged = graph_.Op(tag.type(), outside, tag.args);
      const Value row = body().graph.NewValue();
      const int port = flow_.first_captured();
      inputs.insert(inputs.begin() + port,
                    graph_.Op("ResizeLike", {tagged, zeros}));
      body().inputs.insert(body().inputs.begin() + port, row);
      ++flow_.num_scanned;
      tag = {
          &graph_.registry->Get("Add"), {tag.inputs[0], row}, tag.outputs, {}};
    }
    return ControlNode(std::move(flow_), inputs, scan_.outputs, scan_.origin);
  }

 private:
  Region& body() { return flow_.regions[0]; }

  // As a net of its own, in a workspace that holds what the first step is
  // given. Returns false if it has nothing to train.
  bool TagBody() {
    const auto trains = [&](Value v) {
      return net_.is_parameter[net_.matcher.Source(v).id];
    };
    const auto counts = [&](Value v) { return v && net_.reaches_loss[v.id]; };
    if (std::ranges::none_of(scan_.inputs, trains) ||
        std::ranges::none_of(scan_.outputs, counts) ||
        net_.shape(scan_.inputs[flow_.num_carried])[0] == 0)
      return false;
    std::vector<Tensor> given =
        train::Evaluate(net_.graph, net_.workspace, scan_.inputs);
    Workspace first(net_.workspace.registry());
    std::vector<std::string> parameters;
    Graph& graph = body().graph;
    graph.fed = {};
    for (int i = 0; i < std::ssize(given); ++i) {
      const Value port = body().inputs[i];
      const std::string name = fmt::format("doppio/port/{}", i);
      graph.names[port.id] = name;
      graph.fed[name] = graph.last[name] = port;
      Tensor& tensor = given[i];
      const bool is_captured = i >= flow_.first_captured();
      if (is_captured && !net_.depends_on_data[scan_.inputs[i].id]) {
        if (trains(scan_.inputs[i])) parameters.push_back(name);
        first.FeedParameter(name, std::move(tensor));
      } else {
        const int is_row = !is_captured && i >= flow_.num_carried;
        first.Feed(name,
                   Tensor::Borrow(tensor.dtype(), tensor.shape().From(is_row),
                                  tensor.raw()));
      }
    }
    TagAllLayers(graph, body().outputs, first, parameters);
    return true;
  }

  // Turns the body's values, from `first` on, into the same ones computed
  // before the loop. Returns false if one depends on the step.
  bool MoveOutside(Values& values, size_t first,
                   const std::vector<int>& producers) {
    for (size_t i = first; i < values.size(); ++i) {
      Value& value = values[i];
      if (!value) continue;
      if (producers[value.id] < 0) {
        const auto port =
            std::ranges::find(body().inputs, value) - body().inputs.begin();
        if (port < flow_.first_captured()) return false;
        value = scan_.inputs[port];
        continue;
      }
      const Node& node = body().graph.nodes[producers[value.id]];
      Values inputs = node.inputs;
      if (node.control || !MoveOutside(inputs, 0, producers)) return false;
      const Values outputs = graph_.Op(node.type(), inputs, node.args,
                                       static_cast<int>(node.outputs.size()));
      value = outputs[std::ranges::find(node.outputs, value) -
                      node.outputs.begin()];
    }
    return true;
  }

  Graph& graph_;
  const NetAnalysis& net_;
  const Node& scan_;
  ControlFlow flow_;
};

void TagAllLayers(Graph& graph, Values& results, const Workspace& workspace,
                  const std::vector<std::string>& parameters) {
  ExpandNodes(graph, IsRecurrent);
  SeparateActivations(graph, results);
  const NetAnalysis net(graph, workspace, results, parameters);
  graph.nodes.clear();
  for (const Node& node : net.graph.nodes) {
    graph.nodes.push_back(
        IsFixedScan(node) ? ScanOpener(graph, net, node).Open() : node);
  }
  InsertTags(graph, FindLayers(net), results);
}

}  // namespace

Graph WithLayersOfLoops(const NetAnalysis& tagged,
                        const std::vector<std::string>& parameters) {
  Graph graph = tagged.graph;
  Values results = {tagged.loss};
  if (std::ranges::any_of(graph.nodes, IsRecurrent) ||
      std::ranges::any_of(graph.nodes, IsFixedScan))
    TagAllLayers(graph, results, tagged.workspace, parameters);
  return graph;
}

}  // namespace doppio::kfac
