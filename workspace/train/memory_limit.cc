#include "doppio/workspace/train/memory_limit.h"

#include <algorithm>
#include <set>
#include <string>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/executor/compiled_net.h"
#include "doppio/workspace/executor/plan.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/row_totals.h"

namespace doppio::train {
namespace {

// For a net that cannot be planned before it runs: the most that its values
// hold at once, taken as float32 and with nothing fused.
int64_t BoundOnArena(const Workspace& workspace, const NetDef& net) {
  const Graph graph = ToGraph(net, workspace.registry());
  const std::vector<Shape> shapes = ShapesOf(graph, workspace);
  std::vector<bool> is_live(graph.num_values());
  int64_t live = 0, most = 0;
  const std::vector<int> producers = Producers(graph);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const int id = node->inputs[i].id;
      if (!node->Reads(i) || producers[id] < 0 || is_live[id]) continue;
      is_live[id] = true;
      live += shapes[id].size();
    }
    most = std::max(most, live);
    for (const Value y : node->outputs) {
      if (y && is_live[y.id]) live -= shapes[y.id].size();
    }
  }
  return most * 4;
}

int64_t ArenaBytes(const Workspace& workspace, const NetDef& net,
                   NetOptions options) {
  options.outputs.clear();
  const executor::CompiledNet compiled(workspace, net, options);
  const executor::Stage& stage = compiled.stages().front();
  if (compiled.stages().size() > 1 || stage.works_on_blobs())
    return BoundOnArena(workspace, net);
  compiled.EnforceInputsExist(workspace);
  std::vector<const Blob*> inputs;
  for (const executor::Stage::Input& input : stage.inputs)
    inputs.push_back(&workspace.GetBlob(stage.graph.names[input.value.id]));
  const std::unique_ptr<executor::Plan> plan = compiled.PlanFor(0, inputs);
  int64_t bytes = 0;
  for (const auto& [memory, size] : plan->arena_bytes) bytes += size;
  return bytes;
}

int64_t StepBytes(const Workspace& workspace, const std::vector<NetDef>& nets,
                  const NetOptions& options) {
  int64_t bytes = 0;
  std::set<std::string> counted;
  for (const NetDef& net : nets) {
    bytes += ArenaBytes(workspace, net, options);
    for (const std::string& name : BlobsRead(net)) {
      const Blob* const blob = workspace.FindBlob(name);
      if (blob && blob->is_tensor() && counted.insert(name).second)
        bytes += blob->type().bytes();
    }
  }
  return bytes;
}

}  // namespace

StepLayout LayoutWithin(
    const Workspace& workspace, const TrainingOptions& options, bool may_split,
    const std::function<std::vector<NetDef>(const StepLayout&)>& nets_for) {
  const int64_t all = workspace.Get(options.sharded[0]).shape()[0];
  int64_t least = INT64_MAX;
  const auto fits = [&](const StepLayout& layout) {
    const std::vector<NetDef> nets = nets_for(layout);
    const Rows pass(workspace, options.sharded, {0},
                    layout.rows > 0 ? layout.rows : all);
    const int64_t bytes = StepBytes(pass, nets, options.net);
    least = std::min(least, bytes);
    return bytes <= options.memory;
  };
  StepLayout layout = {options.micro_batch < all ? options.micro_batch : 0};
  if (fits(layout)) return layout;
  for (layout.recomputed = 1; !fits(layout);) {
    const int64_t rows = layout.rows > 0 ? layout.rows : all;
    DOPPIO_ENFORCE(may_split && rows > 1,
                   "a step needs {} MB at the least, but may take only {:.4g} "
                   "MB; train fewer parameters, or on {} rows",
                   CeilDiv(least, int64_t{10'000}) / 100.0,
                   options.memory / 1e6, rows > 1 ? "fewer" : "shorter");
    layout.rows = CeilDiv(rows, int64_t{2});
  }
  double too_little = 0;
  for (int i = 0; i < 3; ++i) {
    const StepLayout half = {layout.rows, (too_little + layout.recomputed) / 2};
    if (fits(half)) {
      layout = half;
    } else {
      too_little = half.recomputed;
    }
  }
  return layout;
}

}  // namespace doppio::train
