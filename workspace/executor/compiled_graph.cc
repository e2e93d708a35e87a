#include "doppio/workspace/executor/compiled_graph.h"

#include <algorithm>
#include <utility>

#include "doppio/core/internal/log.h"
#include "doppio/workspace/executor/plan.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::executor {
namespace {

bool IsWeight(const Stage::Input& input, const Blob& blob) {
  return input.is_read_only && blob.is_parameter();
}

}  // namespace

CompiledGraph::CompiledGraph(const Stage& stage, InputBlobs inputs,
                             const NetOptions& options,
                             ConstantCache& constants)
    : stage_(stage),
      constants_(constants),
      graph_(stage.graph),
      inference_(graph_, options),
      program_(graph_, WithInputs(inputs)) {
  for (const Node& node : graph_.nodes) {
    DOPPIO_ENFORCE(program_.prepared()[node.id],
                   "{}: its shape rule reads an output that is marked "
                   "kShapeOnly, but depends on data",
                   graph_.Place(node));
  }
  DropKnownNodes();
  RemoveDeadNodes(graph_, stage.results(), Edges::kElements);
  if (options.optimize) {
    passes::Rewriter rewriter(graph_, inference_, program_, stage.results());
    for (const passes::Pass& pass : passes::kPasses) {
      if (rewriter.Run(pass.run))
        DOPPIO_LOG("the pass \"{}\" leaves {} operators", pass.name,
                   graph_.nodes.size());
    }
  }
  folded_ =
      constants.Fold(ConstantCache::Nodes::kOfWeights, ConstantPart(inference_),
                     program_, program_.prepared(), inference_);
  std::erase_if(graph_.nodes, [&](const Node& node) {
    return !node.has_effects() &&
           std::ranges::all_of(node.outputs, [&](Value v) {
             return !v || (inference_[v].folds && !inference_[v].varies);
           });
  });
  constant_part_.emplace(inference_);
  program_.SetSchedule(graph_.nodes);
  for (const Node& node : graph_.nodes)
    schedule_.Add(node, program_.parsed(node));
  assumptions_ = AssumptionsOf(inputs, inference_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!assumptions_[i].weight) inputs_.push_back(stage.inputs[i].value);
  }
}

Inference& CompiledGraph::WithInputs(InputBlobs inputs) {
  inference_.SetStore(
      [this](Tensor tensor) { return constants_.Share(std::move(tensor)); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsWeight(stage_.inputs[i], *inputs[i])) continue;
    // Asking the weight itself for its tensor would keep its elements for good.
    const TensorType& type = inputs[i]->type();
    Blob stand_in;
    stand_in.mutable_tensor() = Tensor::Borrow(type.dtype, type.shape, nullptr);
    inference_.SetWeight(stage_.inputs[i].value, stand_in);
    inference_.SetFolded(stage_.inputs[i].value, inputs[i]);
  }
  SetInputs(inputs, inference_);
  for (const Stage::Output& output : stage_.outputs)
    inference_.SetResult(output.value);
  return inference_;
}

void CompiledGraph::SetInputs(InputBlobs inputs, Inference& inference) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Stage::Input& input = stage_.inputs[i];
    if (IsWeight(input, *inputs[i])) continue;
    if (input.decides_shapes) {
      inference.SetInputValue(input.value, inputs[i]->tensor());
    } else {
      inference.SetInput(input.value, inputs[i]->type());
    }
    if (input.is_steady) inference.SetSteady(input.value);
  }
}

// Inference alone gives the elements of their outputs, in every plan.
void CompiledGraph::DropKnownNodes() {
  std::erase_if(graph_.nodes, [&](const Node& node) {
    return !node.has_effects() &&
           std::ranges::all_of(node.outputs, [&](Value v) {
             return !v || (inference_[v].folds && inference_[v].blob);
           });
  });
}

std::vector<Assumption> CompiledGraph::AssumptionsOf(
    InputBlobs inputs, const Inference& inference) const {
  std::vector<Assumption> assumptions;
  assumptions.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Stage::Input& input = stage_.inputs[i];
    const Blob& blob = *inputs[i];
    const ValueInfo& info = inference[input.value];
    Assumption& assumed =
        assumptions.emplace_back(Assumption{info.type, &blob.memory()});
    if (IsWeight(input, blob)) {
      assumed.weight = &blob;
      if (inference.Assumes(input.value)) assumed.version = blob.version();
    } else if (input.decides_shapes) {
      assumed.elements = &info.blob->tensor();
    }
  }
  return assumptions;
}

bool CompiledGraph::HasWeights(InputBlobs inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Stage::Input& input = stage_.inputs[i];
    const bool is_weight =
        assumptions_[i].weight || IsWeight(input, *inputs[i]);
    if (is_weight && !Holds(assumptions_[i], input, *inputs[i])) return false;
  }
  return true;
}

std::unique_ptr<Plan> CompiledGraph::PlanFor(InputBlobs inputs) const {
  auto inference = std::make_unique<Inference>(&inference_);
  SetInputs(inputs, *inference);
  for (const Value input : inputs_) {
    if ((*inference)[input].pattern != inference_[input].pattern)
      return nullptr;
  }
  const auto prepared = program_.Replay(*inference, inputs_);
  if (!prepared) return nullptr;
  auto plan = std::make_unique<Plan>();
  plan->compiled = shared_from_this();
  plan->folded = constants_.Fold(ConstantCache::Nodes::kAll, *constant_part_,
                                 program_, *prepared, *inference);
  plan->assumptions = AssumptionsOf(inputs, *inference);
  LayOut(stage_, *inference, *prepared, *plan);
  // The next plan can then use the same memory, with no page fault.
  inference->ForgetValues();
  plan->inference = std::move(inference);
  if (VLOG_IS_ON(1)) {
    for (const Plan::Step& step : plan->steps) {
      const Device* const wanted =
          step.node ? program_.parsed(*step.node).device : nullptr;
      if (!wanted || step.context.device == wanted) continue;
      DOPPIO_LOG("{} runs on the host: {} has no kernel for {}",
                 graph_.Place(*step.node), wanted->name,
                 step.node->schema().on_device ? "these inputs" : "it");
    }
  }
  return plan;
}

}  // namespace doppio::executor
