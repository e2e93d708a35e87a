#include "doppio/workspace/graph/region_gradient.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/region.h"

namespace doppio {
namespace {

// A region's backward pass. It begins with the forward nodes again, which give
// it shapes for nothing, and compute again whatever has not been saved.
class Pullback {
 public:
  // `region` becomes the forward half: it gets what gradient rules ask of it.
  // The gradients of the inputs from `first_total` on are added to `totals`.
  Pullback(Region& region, const PortSet& active, size_t first_total)
      : graph(region.graph),
        seeds(region.outputs.size()),
        totals(region.inputs.size()),
        gradients(region.inputs.size()) {
    Values of, from;
    // First, so that each term can be added in place.
    for (size_t i = first_total; i < totals.size(); ++i) {
      if (!active.inputs[i]) continue;
      of.push_back(region.inputs[i]);
      from.push_back(totals[i] = graph.NewValue());
    }
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (!active.outputs[i]) continue;
      of.push_back(region.outputs[i]);
      from.push_back(seeds[i] = graph.NewValue());
    }
    const Values wrt = Selected(region.inputs, active.inputs);
    const Values found = InContext(region.name, [&] {
      EnforceLoopsStartWithValues(GradientPath(graph, of, wrt));
      return Differentiate(graph, of, from, wrt, &num_forward_);
    });
    auto next = found.begin();
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (active.inputs[i]) gradients[i] = *next++;
    }
    region.graph = graph;
    std::vector<Node>& forward = region.graph.nodes;
    forward.resize(num_forward_);
    // Many gradient operators take values of which their parts need only the
    // shapes, and those need not be saved.
    graph.nodes.erase(graph.nodes.begin(),
                      graph.nodes.begin() + std::ssize(forward));
    ExpandComposites(graph);
    graph.nodes.insert(graph.nodes.begin(), forward.begin(), forward.end());
  }

  // Chooses `saved`, and makes the backward pass read `restored` instead. What
  // cannot be computed again is always saved. So are `carried`, and with
  // `saves_steps` all that depends on those or on `rows`.
  void Save(const Values& carried, const Values& rows, bool saves_steps) {
    const std::vector<bool> is_cut = Cut(carried, rows, saves_steps);
    std::vector<bool> is_needed(graph.num_values());
    for (const Value gradient : gradients) {
      if (gradient) is_needed[gradient.id] = true;
    }
    const auto takes_a_run = [&](Value v) {
      return v && is_needed[v.id] && !is_cut[v.id];
    };
    for (size_t n = graph.nodes.size(); n-- > 0;) {
      const Node& node = graph.nodes[n];
      if (std::ranges::none_of(node.outputs, takes_a_run)) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        // Where shapes may depend on data, they take the data too.
        if (saves_steps ? node.Reads(i) : node.inputs[i].id >= 0)
          is_needed[node.inputs[i].id] = true;
      }
    }
    DropEffects(is_needed);
    Values replacements(graph.num_values());
    for (int id = 0; id < std::ssize(replacements); ++id) {
      if (!is_cut[id] || !is_needed[id]) continue;
      saved.push_back({id});
      replacements[id] = restored.emplace_back(graph.NewValue());
    }
    for (Node& node : graph.nodes) {
      for (Value& input : node.inputs) {
        if (input && replacements[input.id]) input = replacements[input.id];
      }
    }
  }

  Graph graph;
  Values seeds;              // By output of the region.
  Values totals, gradients;  // By input.
  Values saved, restored;

 private:
  // One that takes no step would leave a blob as an earlier step of the
  // enclosing loop wrote it, which the graph does not show.
  void EnforceLoopsStartWithValues(const std::vector<bool>& active) const {
    for (const Node& node : graph.nodes) {
      for (int i = 1; node.control && i < node.control->num_carried; ++i) {
        const Value output = node.outputs[i];
        DOPPIO_ENFORCE(node.inputs[i] || !output || !active[output.id],
                       ErrorCode::kNoGradient,
                       "\"{}\" has no gradient, because an inner While may not "
                       "write it; give it a value earlier in the net",
                       graph.names[output.id]);
      }
    }
  }

  // By value: whether it is saved if it is needed.
  std::vector<bool> Cut(const Values& carried, Values rows,
                        bool saves_steps) const {
    const auto forward = graph.nodes | std::views::take(num_forward_);
    rows.insert(rows.end(), carried.begin(), carried.end());
    std::vector<bool> is_cut(graph.num_values());
    for (const Value value : carried) is_cut[value.id] = true;
    for (const Node& node : forward) {
      if (MayRepeat(graph, node)) continue;
      for (const Value output : node.outputs) {
        if (output) is_cut[rows.emplace_back(output).id] = true;
      }
    }
    const std::vector<bool> varies = Descendants(graph, rows, Edges::kElements);
    for (const Node& node : forward) {
      for (const Value output : node.outputs) {
        if (output && saves_steps && varies[output.id] &&
            !node.schema().reshapes)
          is_cut[output.id] = true;
      }
    }
    return is_cut;
  }

  // They must not happen twice, so even their outputs' shapes take saving.
  void DropEffects(std::vector<bool>& is_needed) {
    const std::vector<bool> is_used = Ancestors(graph, gradients, Edges::kAll);
    std::vector<Node> nodes = std::exchange(graph.nodes, {});
    for (size_t n = 0; n < nodes.size(); ++n) {
      if (n >= num_forward_ || !nodes[n].has_effects()) {
        graph.nodes.push_back(std::move(nodes[n]));
        continue;
      }
      for (const Value output : nodes[n].outputs) {
        if (output && is_used[output.id]) is_needed[output.id] = true;
      }
    }
  }

  size_t num_forward_ = 0;
};

// The backward node under construction: a port on the outside for each within.
struct PortPairs {
  void Add(Value outside, Value inside) {
    outer.push_back(outside);
    inner.push_back(inside);
  }
  void Append(const PortPairs& more) {
    outer.insert(outer.end(), more.outer.begin(), more.outer.end());
    inner.insert(inner.end(), more.inner.begin(), more.inner.end());
  }

  Values outer, inner;
};

class RegionDifferentiator {
 public:
  RegionDifferentiator(Graph& graph, size_t index, const Values& output_grads,
                       const std::vector<bool>& wanted)
      : graph_(graph),
        index_(index),
        node_(graph.nodes[index]),
        flow_(*node_.control),
        output_grads_(output_grads),
        wanted_(wanted) {
    std::vector<bool> arrives;
    for (const Value dy : output_grads) arrives.push_back(dy.id >= 0);
    const PortSet from = GradientDescendants(flow_, wanted);
    active_ = GradientAncestors(flow_, arrives);
    for (size_t i = 0; i < wanted.size(); ++i)
      active_.inputs[i] = active_.inputs[i] && from.inputs[i];
    for (size_t i = 0; i < arrives.size(); ++i)
      active_.outputs[i] = active_.outputs[i] && from.outputs[i];
  }

  Values Run() {
    if (std::ranges::count(active_.inputs, true) == 0)
      return Values(wanted_.size());
    Values gradients = flow_.is_loop() ? OfLoop() : OfIf();
    Node& forward = graph_.nodes[index_];
    forward = ControlNode(std::move(flow_), node_.inputs, node_.outputs,
                          node_.origin);
    forward.is_original = node_.is_original;
    return gradients;
  }

 private:
  // The forward loop's output with a row of this value for each step.
  Value Stacked(Value value) {
    Values& outputs = flow_.regions[0].outputs;
    const size_t i =
        std::find(outputs.begin() + flow_.num_carried, outputs.end(), value) -
        outputs.begin();
    if (i == outputs.size()) outputs.push_back(value);
    node_.outputs.resize(outputs.size());
    if (!node_.outputs[i]) node_.outputs[i] = graph_.NewValue();
    return node_.outputs[i];
  }

  // It carries the gradients of the carried values, and the sums of those of
  // the captured ones. It stacks those of the rows.
  Values OfLoop() {
    const int num_carried = flow_.num_carried,
              first_captured = flow_.first_captured();
    const Values inputs = flow_.body().inputs;
    Pullback step(flow_.regions[0], active_, first_captured);
    step.Save({inputs.begin(), inputs.begin() + num_carried},
              {inputs.begin() + num_carried, inputs.begin() + first_captured},
              flow_.has_fixed_shapes && flow_.checkpoint_every == 0);

    PortPairs carried, scanned, captured;
    Values next, rows;
    std::vector<int> next_of, rows_of;  // The inputs whose gradients they are.
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const Value input = node_.inputs[i], gradient = step.gradients[i];
      if (i < num_carried && active_.inputs[i]) {
        const Value dy = output_grads_[i], seed = step.seeds[i];
        carried.Add(dy ? dy : graph_.Op("FillLike", {input}), seed);
        next.push_back(gradient ? gradient : step.graph.Op("FillLike", {seed}));
        next_of.push_back(i);
      } else if (step.totals[i]) {
        carried.Add(graph_.Op("FillLike", {input}), step.totals[i]);
        next.push_back(gradient);
        next_of.push_back(i);
      } else if (gradient) {
        rows.push_back(gradient);
        rows_of.push_back(i);
      }
      // A carried value that is not saved is wanted for its shape at most.
      const bool is_row = i >= num_carried && i < first_captured;
      if (input) (is_row ? scanned : captured).Add(input, inputs[i]);
    }
    for (size_t i = num_carried; i < step.seeds.size(); ++i) {
      if (step.seeds[i]) scanned.Add(output_grads_[i], step.seeds[i]);
    }
    for (size_t i = 0; i < step.saved.size(); ++i)
      scanned.Add(Stacked(step.saved[i]), step.restored[i]);
    // Something must tell how many steps a While took.
    if (scanned.outer.empty())
      scanned.Add(Stacked(flow_.body().outputs[0]), step.graph.NewValue());

    ControlFlow backward = {ControlFlow::Kind::kScan,
                            {},
                            static_cast<int>(next.size()),
                            static_cast<int>(scanned.outer.size()),
                            !flow_.reverse,
                            flow_.checkpoint_every};
    // What is saved of steps that differ may differ in shape.
    flow_.is_ragged |= !flow_.has_fixed_shapes;
    backward.is_ragged = flow_.is_ragged;
    carried.Append(scanned);
    carried.Append(captured);
    next.insert(next.end(), rows.begin(), rows.end());
    next_of.insert(next_of.end(), rows_of.begin(), rows_of.end());
    backward.regions.push_back({std::move(step.graph), carried.inner, next});
    const Values results =
        AppendControlNode(graph_, std::move(backward), carried.outer);
    PruneRegions(graph_.nodes.back());
    Values gradients(inputs.size());
    for (size_t k = 0; k < results.size(); ++k) {
      const int i = next_of[k];
      if (!wanted_[i]) continue;
      gradients[i] = results[k];
      // With no steps, such a loop cannot tell what its rows are like.
      if (flow_.is_ragged && i >= num_carried && i < first_captured) {
        const Value x = node_.inputs[i];
        gradients[i] = graph_.Op("ResizeLike",
                                 {graph_.Op("CastLike", {results[k], x}), x});
      }
    }
    return gradients;
  }

  // The branch that was taken runs again.
  Values OfIf() {
    ControlFlow backward = {ControlFlow::Kind::kIf, {}};
    Values inputs = node_.inputs;
    for (const Value dy : Selected(output_grads_, active_.outputs))
      inputs.push_back(dy);
    for (int taken = 0; taken < 2; ++taken) {
      Region& region = flow_.regions[taken];
      EnforceGivesAllActive(region);
      Pullback branch(region, active_, region.inputs.size());
      branch.Save({}, {}, false);
      Values ports = region.inputs, results;
      for (const Value seed : Selected(branch.seeds, active_.outputs))
        ports.push_back(seed);
      for (size_t i = 0; i < region.inputs.size(); ++i) {
        if (!active_.inputs[i]) continue;
        results.push_back(branch.gradients[i]
                              ? branch.gradients[i]
                              : branch.graph.Op("FillLike", {ports[i]}));
      }
      for (size_t i = 0; i < branch.saved.size(); ++i) {
        ports.resize(inputs.size());
        ports.push_back(branch.restored[i]);
        inputs.push_back(graph_.NewValue());
        saved_.emplace_back(taken, branch.saved[i]);
      }
      backward.regions.push_back(
          {std::move(branch.graph), ports, results, region.name});
    }
    GiveSavedOutputs(inputs);
    for (Region& region : backward.regions) {
      region.inputs.resize(inputs.size());
      for (Value& port : region.inputs) {
        if (!port) port = region.graph.NewValue();
      }
    }
    const Values results =
        AppendControlNode(graph_, std::move(backward), inputs);
    PruneRegions(graph_.nodes.back());
    Values gradients(wanted_.size());
    auto next = results.begin();
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (active_.inputs[i]) gradients[i] = *next++;
    }
    return gradients;
  }

  void EnforceGivesAllActive(const Region& region) const {
    for (size_t i = 0; i < region.outputs.size(); ++i) {
      DOPPIO_ENFORCE(!active_.outputs[i] || region.outputs[i],
                     ErrorCode::kNoGradient,
                     "\"{}\" has no gradient, because only one branch writes "
                     "it; give it a value earlier in the net",
                     graph_.names[node_.outputs[i].id]);
    }
  }

  // The last of `inputs` stand for what the branches save. The other branch
  // gives a number in each one's place.
  void GiveSavedOutputs(const Values& inputs) {
    auto output = inputs.end() - std::ssize(saved_);
    for (const auto& [taken, value] : saved_) {
      Region& other = flow_.regions[1 - taken];
      flow_.regions[taken].outputs.push_back(value);
      other.outputs.push_back(other.graph.Op("ConstantFill", {}));
      node_.outputs.push_back(*output++);
    }
  }

  Graph& graph_;
  const size_t index_;
  Node node_;
  ControlFlow flow_;
  const Values& output_grads_;
  const std::vector<bool>& wanted_;
  PortSet active_;
  std::vector<std::pair<int, Value>> saved_;  // Of an If, with their branches.
};

// Appends the nodes that stand for the Scan.
void AppendInBlocks(Graph& graph, const Node& node) {
  const ControlFlow& flow = *node.control;
  const int num_carried = flow.num_carried;
  ControlFlow steps = flow;
  steps.checkpoint_every = 0;
  ControlFlow blocks = steps;
  blocks.checkpoint_every = 1;
  Region& block = blocks.regions[0] = {Graph(*graph.registry)};
  for (size_t i = 0; i < node.inputs.size(); ++i)
    block.inputs.push_back(block.graph.NewValue());
  block.outputs = AppendControlNode(block.graph, steps, block.inputs);

  // The whole blocks, and the rows that are left over.
  Values inputs[2] = {node.inputs, node.inputs}, outputs[2];
  for (int i = num_carried; i < flow.first_captured(); ++i) {
    const Values parts = graph.Op("SplitRows", {node.inputs[i]},
                                  {{"block", flow.checkpoint_every}}, 2);
    inputs[0][i] = parts[0];
    inputs[1][i] = parts[1];
  }
  const int first = flow.reverse ? 1 : 0, second = 1 - first;
  const ControlFlow* const flows[2] = {&blocks, &steps};
  outputs[first] = AppendControlNode(graph, *flows[first], inputs[first]);
  std::copy_n(outputs[first].begin(), num_carried, inputs[second].begin());
  outputs[second] = AppendControlNode(graph, *flows[second], inputs[second]);
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    if (!node.outputs[i]) continue;
    if (i < num_carried) {
      graph.Op("Copy", {outputs[second][i]});
    } else {
      graph.Op("JoinRows", {outputs[0][i], outputs[1][i]});
    }
    graph.nodes.back().outputs = {node.outputs[i]};
  }
}

}  // namespace

void SplitCheckpointedScans(Graph& graph, const std::vector<bool>& active) {
  const auto splits = [&](const Node& node) {
    // Random numbers would all be kept anyway, and would change.
    return node.control && node.control->checkpoint_every > 1 &&
           !node.is_random() && std::ranges::any_of(node.outputs, [&](Value v) {
             return v && active[v.id];
           });
  };
  if (std::ranges::none_of(graph.nodes, splits)) return;
  const int outer_origin = graph.origin;
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    if (splits(node)) {
      AppendInBlocks(graph, node);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  graph.origin = outer_origin;
}

Values DifferentiateRegions(Graph& graph, size_t index,
                            const Values& output_grads,
                            const std::vector<bool>& wanted) {
  return RegionDifferentiator(graph, index, output_grads, wanted).Run();
}

}  // namespace doppio
