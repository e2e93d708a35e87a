#include "doppio/workspace/graph/shape_program.h"

#include <algorithm>
#include <span>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio {

ShapeProgram::ShapeProgram(Graph& graph, Inference& inference)
    : inference_(inference) {
  const std::vector<bool> needed = NeededByShapeRules(graph);
  const auto is_needed = [&](Value v) { return v && needed[v.id]; };
  Mistakes mistakes;
  for (Node& node : graph.nodes) {
    try {
      Append(node, std::ranges::any_of(node.outputs, is_needed)
                       ? Purpose::kValues
                       : Purpose::kRun);
    } catch (const Error& error) {
      mistakes.Add(graph.Place(node), error);
    }
  }
  mistakes.ThrowIfAny();
}

void ShapeProgram::Append(Node& node, Purpose purpose) {
  const ParsedOperator& op = inference_.Parse(node);
  prepared_.push_back(inference_.Infer(op, node.inputs, node.outputs, purpose));
  node.id = static_cast<int>(parsed_.size());
  parsed_.push_back(&op);
  const auto varies = [&](Value v) { return v && inference_[v].varies; };
  if (std::ranges::none_of(node.inputs, varies) &&
      std::ranges::none_of(node.outputs, varies))
    return;
  steps_.push_back({&op, node.id, static_cast<int>(node.inputs.size()),
                    static_cast<int>(node.outputs.size()), purpose});
  ports_.insert(ports_.end(), node.inputs.begin(), node.inputs.end());
  ports_.insert(ports_.end(), node.outputs.begin(), node.outputs.end());
  for (const Value output : node.outputs) {
    if (output) patterns_.push_back(inference_[output].pattern);
  }
}

void ShapeProgram::SetSchedule(const std::vector<Node>& nodes) {
  std::vector<bool> runs(parsed_.size());
  for (const Node& node : nodes) runs[node.id] = true;
  for (Step& step : steps_) {
    if (step.purpose == Purpose::kRun && !runs[step.id])
      step.purpose = Purpose::kShapes;
  }
}

std::optional<std::vector<const PreparedOperator*>> ShapeProgram::Replay(
    Inference& inference) const {
  std::vector<const PreparedOperator*> prepared = prepared_;
  const Value* port = ports_.data();
  const ShapePattern* pattern = patterns_.data();
  for (const Step& step : steps_) {
    const std::span<const Value> inputs(port, step.num_inputs),
        outputs(port + step.num_inputs, step.num_outputs);
    port += step.num_inputs + step.num_outputs;
    try {
      prepared[step.id] =
          inference.Infer(*step.op, inputs, outputs, step.purpose);
    } catch (const Error&) {
      return std::nullopt;
    }
    for (const Value output : outputs) {
      if (output && inference[output].pattern != *pattern++)
        return std::nullopt;
    }
  }
  return prepared;
}

}  // namespace doppio
