#include "doppio/workspace/executor/compiled_net.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/log.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/parallel.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/executor/plan.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::executor {
namespace {

bool MayWriteAnything(const Node& node) {
  return node.kind && node.may_write_any_blob();
}

// Such as EnforceFinite: its only effect is that it may refuse the run.
bool IsCheck(const Node& node) {
  const Schema& schema = node.kind->schema;
  return node.has_effects() && !node.works_on_blobs() &&
         std::ranges::all_of(schema.outputs, [](const Port& port) {
           return port.Is(kOptional);
         });
}

}  // namespace

CompiledNet::CompiledNet(const Workspace& workspace, const NetDef& def,
                         NetOptions options)
    : options_(std::move(options)),
      constants_(workspace.constants_),
      graph_(workspace.registry()) {
  DOPPIO_ENFORCE(options_.threads >= 0 && options_.threads <= 4096,
                 "threads must be from 0 to 4096, got {}", options_.threads);
  if (options_.threads == 0) options_.threads = AvailableThreads();
  Mistakes mistakes;
  graph_ = ToGraph(def, workspace.registry(), mistakes);
  Values unkept;
  const Values results = Results(workspace, unkept, mistakes);
  if (!mistakes.empty()) {
    // Blobs may be fed until the first run, but the message should be whole.
    FindRequirements();
    AddMissingInputs(workspace, true, mistakes);
    mistakes.ThrowIfAny();
  }
  Simplify(results);
  FindUnkeptNames(unkept);
  CutUp(results, {});
}

CompiledNet::CompiledNet(Graph graph, const Values& results,
                         const Values& steady, NetOptions options,
                         std::shared_ptr<ConstantCache> constants)
    : options_(std::move(options)),
      constants_(std::move(constants)),
      graph_(std::move(graph)),
      is_region_(true) {
  Simplify(results);
  CutUp(results, steady);
}

void CompiledNet::Simplify(const Values& results) {
  ExpandForDevice(graph_, options_.device);
  NumberRandomNodes(graph_);
  RemoveDeadNodes(graph_, results);
  if (options_.optimize) passes::LiftLoopInvariants(graph_);
}

// What an operator on blobs writes stays in the workspace.
void CompiledNet::FindUnkeptNames(const Values& unkept) {
  std::vector<bool> stays(graph_.num_values());
  for (const Node& node : graph_.nodes) {
    if (!node.works_on_blobs()) continue;
    for (const Value output : node.outputs) {
      if (output) stays[output.id] = true;
    }
  }
  for (const Value value : unkept) {
    if (!stays[value.id]) unkept_names_.push_back(graph_.names[value.id]);
  }
}

void CompiledNet::CutUp(const Values& results, const Values& steady) {
  FindRequirements();
  is_random_ = std::ranges::any_of(graph_.nodes, DrawsNumbers);
  stages_ = CutIntoStages(graph_, results, steady);
  for (Stage& stage : stages_) {
    if (!options_.optimize || stage.works_on_blobs()) continue;
    passes::MergeCommonSubexpressions(stage.graph, stage.results());
    stage.DropUnusedValues();
  }
  FindStateBeforeCheck();
  compiled_.resize(stages_.size());
}

Values CompiledNet::Results(const Workspace& workspace, Values& unkept,
                            Mistakes& mistakes) const {
  const NetDef& def = *graph_.source;
  std::vector<std::string> wanted = options_.outputs;
  if (wanted.empty()) {
    wanted.assign(def.external_output().begin(), def.external_output().end());
  }
  const bool opaque = std::ranges::any_of(graph_.nodes, MayWriteAnything);
  for (const std::string& name : wanted) {
    if (!graph_.Last(name) && !opaque && !workspace.Has(name) &&
        !std::ranges::count(def.external_input(), name)) {
      mistakes.Add(fmt::format("the net has no output \"{}\"{}", name,
                               Suggestion(name, graph_.names)),
                   ErrorCode::kNotFound);
    }
  }
  const std::unordered_set<std::string_view> kept(wanted.begin(), wanted.end());
  std::vector<bool> is_last(graph_.num_values(), true);
  for (const Value value : graph_.overwritten) is_last[value.id] = false;
  Values results;
  for (const Node& node : graph_.nodes) {
    for (const Value output : node.outputs) {
      if (!output || !is_last[output.id]) continue;
      const std::string& name = graph_.names[output.id];
      if (kept.empty() || kept.contains(name) || graph_.Fed(name) ||
          (node.control && node.control->keeps_outputs)) {
        results.push_back(output);
      } else {
        unkept.push_back(output);
      }
    }
  }
  return results;
}

void CompiledNet::FindRequirements() {
  std::vector<bool> is_pending(graph_.num_values());
  for (const auto& [name, value] : graph_.fed) is_pending[value.id] = true;
  for (const Node& node : graph_.nodes) {
    // Caffe2's nets, and regions within them, need a blob only when they run.
    const bool is_lazy = node.control && node.works_on_blobs() &&
                         (is_region_ || node.control->keeps_outputs);
    for (const Value input : node.inputs) {
      if (!input || is_lazy || !is_pending[input.id]) continue;
      is_pending[input.id] = false;
      requirements_.push_back({graph_.names[input.id], node.origin});
    }
    if (MayWriteAnything(node)) return;
  }
}

void CompiledNet::AddMissingInputs(const Workspace& workspace,
                                   bool declared_will_come,
                                   Mistakes& mistakes) const {
  std::unordered_set<std::string_view> excused;
  if (declared_will_come)
    excused.insert(graph_.source->external_input().begin(),
                   graph_.source->external_input().end());
  for (const auto& [name, origin] : requirements_) {
    if (workspace.Has(name) || excused.contains(name)) continue;
    if (mistakes.full()) {
      mistakes.Add("");
      continue;
    }
    // Others that are missing make poor suggestions.
    std::vector<std::string> written;
    for (const auto& [other, value] : graph_.last) {
      if (!graph_.Fed(other)) written.push_back(other);
    }
    std::ranges::sort(written);
    mistakes.Add(graph_.Place({.origin = origin}),
                 Error(workspace.Absence(name, std::move(written)),
                       ErrorCode::kNotFound));
  }
}

void CompiledNet::EnforceInputsExist(const Workspace& workspace) const {
  Mistakes mistakes;
  AddMissingInputs(workspace, false, mistakes);
  mistakes.ThrowIfAny();
}

void CompiledNet::FindStateBeforeCheck() {
  for (int i = 0; i < std::ssize(stages_); ++i) {
    if (std::ranges::any_of(stages_[i].graph.nodes, IsCheck)) last_check_ = i;
  }
  for (int i = 0; i < last_check_; ++i) {
    const Graph& graph = stages_[i].graph;
    for (const Node& node : graph.nodes) {
      for (const Value output : node.outputs) {
        // Only what goes to the workspace has a name in a stage.
        if (output && graph_.Fed(graph.names[output.id]))
          state_before_check_.push_back(graph.names[output.id]);
      }
    }
  }
}

std::shared_ptr<const CompiledGraph> CompiledNet::NextGraph(
    int stage, InputBlobs inputs,
    const std::vector<std::shared_ptr<const CompiledGraph>>& tried) const {
  const ForkGuard guard;
  const std::lock_guard lock(list_mutex_);
  auto& graphs = compiled_[stage];
  std::erase_if(graphs,
                [&](const auto& graph) { return !graph->HasWeights(inputs); });
  const auto next = std::ranges::find_if(graphs, [&](const auto& graph) {
    return std::ranges::count(tried, graph) == 0;
  });
  if (next == graphs.end()) return nullptr;
  std::rotate(graphs.begin(), next, next + 1);
  return graphs.front();
}

std::unique_ptr<Plan> CompiledNet::PlanFor(int stage, InputBlobs inputs) const {
  std::vector<std::shared_ptr<const CompiledGraph>> tried;
  const auto from_a_known_graph = [&]() -> std::unique_ptr<Plan> {
    while (auto graph = NextGraph(stage, inputs, tried)) {
      if (std::unique_ptr<Plan> plan = graph->PlanFor(inputs)) return plan;
      tried.push_back(std::move(graph));
    }
    return nullptr;
  };
  if (std::unique_ptr<Plan> plan = from_a_known_graph()) return plan;

  const ForkGuard guard;
  const std::lock_guard compiling(compile_mutex_);
  // Another thread may have compiled it meanwhile.
  if (std::unique_ptr<Plan> plan = from_a_known_graph()) return plan;
  const Graph& written = stages_[stage].graph;
  DOPPIO_LOG("compiling the stage that starts at {}",
             written.Place(written.nodes[0]));
  const auto graph = std::make_shared<const CompiledGraph>(
      stages_[stage], inputs, options_, *constants_);
  {
    // Each is for other types or ranks, or other axes of extent 1.
    constexpr size_t kMostGraphs = 8;
    const std::lock_guard lock(list_mutex_);
    auto& graphs = compiled_[stage];
    graphs.insert(graphs.begin(), graph);
    if (graphs.size() > kMostGraphs) graphs.pop_back();
  }
  // Nothing has changed since it was compiled, so it serves these inputs.
  return graph->PlanFor(inputs);
}

}  // namespace doppio::executor
