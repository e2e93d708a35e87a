// Scan, While and If: nodes that hold graphs of their own.

#ifndef DOPPIO_WORKSPACE_GRAPH_REGION_H_
#define DOPPIO_WORKSPACE_GRAPH_REGION_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// A loop's body, or a branch. It uses no value from outside but its inputs.
struct Region {
  Graph graph;
  // One for each of the node's. A branch has no output where it leaves the
  // node's blob as it was.
  Values inputs = {}, outputs = {};
  std::string name = "body";  // For messages.
};

// What a node does with its regions. Its ports are:
//
//   Scan    carried..., scanned..., captured...  ->  carried..., stacked...
//   While   carried..., captured...              ->  carried..., stacked...
//   If      condition, captured...               ->  results...
//
// A While goes on for as long as its first carried value is true. Its carried
// inputs may be left out if the body does not read them, and the first is then
// true. Any output may be left out.
struct ControlFlow {
  enum class Kind { kScan, kWhile, kIf };

  bool is_loop() const { return kind != Kind::kIf; }
  int first_captured() const {
    return is_loop() ? num_carried + num_scanned : 1;
  }
  const Region& body() const { return regions[0]; }

  Kind kind;
  std::vector<Region> regions;  // The body, or else the two branches.
  int num_carried = 0, num_scanned = 0;
  bool reverse = false;
  // If positive, the backward pass keeps one state in so many.
  int64_t checkpoint_every = 0;
  // Whether rows that differ in type or shape are kept as a list, which only
  // another such Scan can read, and are not refused.
  bool is_ragged = false;
  // Whether it runs even if nobody reads its outputs.
  bool has_effects = false;
  // Whether its outputs stay in the workspace even if the net declares others,
  // as what Caffe2's nets write does.
  bool keeps_outputs = false;

  // ControlNode fills in the rest.

  // Whether every shape in the regions follows from the inputs' shapes and the
  // captured values, so that each is one stage.
  bool has_fixed_shapes = true;
  bool is_random = false;
  bool may_write_any_blob = false;
  int loop_depth = 0;
  std::vector<unsigned> input_flags = {};  // PortFlags.
};

// Throws if loops are nested too deeply.
Node ControlNode(ControlFlow flow, Values inputs, Values outputs, int origin);
// Appends such a node, and returns its new outputs.
Values AppendControlNode(Graph& graph, ControlFlow flow, Values inputs);

// What Builder::Scan does.
Values AppendScan(Graph& graph, const Values& carried, const Values& scanned,
                  const Values& captured, const Builder::Step& step,
                  bool reverse);

// Drops from the node and its regions all that the `wanted` outputs do not
// need. The ports that stay keep their order.
void PruneRegions(Node& node, std::vector<bool> wanted);
// The same, for all the outputs that it has.
void PruneRegions(Node& node);

// A flag for each port. That of a carried value is the same on both sides.
struct PortSet {
  std::vector<bool> inputs, outputs;
};
// The ports that gradients from the outputs would pass on the way to `inputs`,
// and those that gradients from `outputs` reach.
PortSet GradientDescendants(const ControlFlow& flow, std::vector<bool> inputs);
PortSet GradientAncestors(const ControlFlow& flow, std::vector<bool> outputs);

// The values whose flags are set.
Values Selected(const Values& values, const std::vector<bool>& flags);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_REGION_H_
