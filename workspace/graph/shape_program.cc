#include "doppio/workspace/graph/shape_program.h"

#include <algorithm>
#include <span>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/widening.h"

namespace doppio {
namespace {

// For a Formula with one result that a run computes: an input of its shape.
Value LargestOperand(const Node& node, const Inference& inference) {
  if (node.type() != "Formula" || node.outputs.size() != 1 || !node.outputs[0])
    return {};
  const ShapePattern& result = inference[node.outputs[0]].pattern;
  if (result.is_constant || result.view_of != ShapePattern::kWritten) return {};
  const auto found = std::ranges::find_if(node.inputs, [&](Value input) {
    return inference[input].pattern.SameShape(result);
  });
  return found == node.inputs.end() ? Value() : *found;
}

// The first must not have the higher rank.
bool BroadcastsTo(const TensorType& from, const TensorType& to) {
  return &from == &to ||
         std::equal(from.shape.begin(), from.shape.end(),
                    to.shape.end() - from.shape.rank(),
                    [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

}  // namespace

const ValueInfo& Extents::Of(Value value) const {
  if (seen_ && std::ranges::count(*seen_, value) == 0) seen_->push_back(value);
  return inference_[value];
}

std::vector<int64_t> Extents::Ints(Value value) const {
  const Tensor& held = Of(value).blob->tensor();
  return held.To(HostMemory()).Cast(DType::kInt64).ToVector<int64_t>();
}

ShapeProgram::ShapeProgram(Graph& graph, Inference& inference)
    : inference_(inference) {
  const std::vector<bool> needed = NeededByShapeRules(graph);
  const auto is_needed = [&](Value v) { return v && needed[v.id]; };
  Mistakes mistakes;
  Widening widening(graph, inference);
  std::vector<Node> written = std::exchange(graph.nodes, {});
  graph.nodes.reserve(written.size());
  for (Node& node : written) {
    try {
      for (Node& cast : widening.Apply(node)) {
        Append(cast,
               is_needed(cast.inputs[0]) ? Purpose::kValues : Purpose::kRun);
        graph.nodes.push_back(std::move(cast));
      }
      Append(node, std::ranges::any_of(node.outputs, is_needed)
                       ? Purpose::kValues
                       : Purpose::kRun);
    } catch (const Error& error) {
      mistakes.Add(graph.Place(node), error);
    }
    graph.nodes.push_back(std::move(node));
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
  steps_.Add(node, op);
  purposes_.push_back(purpose);
  shaped_like_.push_back(LargestOperand(node, inference_));
  for (const Value output : node.outputs)
    patterns_.push_back(output ? inference_[output].pattern : ShapePattern());
}

int64_t ShapeProgram::Ask(Guard guard) {
  Values seen;
  const int64_t value = guard(Extents(inference_, &seen));
  answers_.push_back({steps_.size(), std::move(guard), value, std::move(seen)});
  return value;
}

void ShapeProgram::SetSchedule(const std::vector<Node>& nodes) {
  std::vector<bool> runs(parsed_.size());
  for (const Node& node : nodes) runs[node.id] = true;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (purposes_[i] == Purpose::kRun && !runs[steps_[i].id])
      purposes_[i] = Purpose::kShapes;
  }
}

std::optional<std::vector<const PreparedOperator*>> ShapeProgram::Replay(
    Inference& inference, const Values& inputs) const {
  std::vector<const PreparedOperator*> prepared = prepared_;
  // By value. What has been written anew must be so again by any later step
  // that writes it, even if it came out as before.
  enum State : uint8_t { kAsBefore, kWrittenAnew, kChanged };
  std::vector<State> states(inference.graph().num_values());
  const auto differs = [&](Value value) {
    const ValueInfo &now = inference[value], &before = inference_[value];
    return now.type != before.type || now.blob != before.blob ||
           now.folds != before.folds;
  };
  for (const Value input : inputs)
    states[input.id] = differs(input) ? kChanged : kAsBefore;
  const auto has_changed = [&](Value v) {
    return v && states[v.id] == kChanged;
  };
  const auto is_written_anew = [&](Value v) {
    return v && states[v.id] != kAsBefore;
  };

  // The steps that a pass added count on the answers that it got before.
  auto answer = answers_.begin();
  const auto same_answers = [&](size_t steps_done) {
    for (; answer != answers_.end() && answer->steps_before == steps_done;
         ++answer) {
      if (std::ranges::any_of(answer->seen, has_changed) &&
          answer->guard(Extents(inference)) != answer->value)
        return false;
    }
    return true;
  };

  const ShapePattern* patterns = patterns_.data();
  for (size_t i = 0; i < steps_.size(); patterns += steps_[i++].num_outputs) {
    if (!same_answers(i)) return std::nullopt;
    const NodeList::Entry& step = steps_[i];
    const std::span<const Value> read = steps_.inputs(step),
                                 written = steps_.outputs(step);
    if (std::ranges::none_of(read, has_changed) &&
        std::ranges::none_of(written, is_written_anew))
      continue;
    if (const Value like = shaped_like_[i];
        like && purposes_[i] == Purpose::kShapes) {
      const TensorType& type = *inference[like].type;
      if (!std::ranges::all_of(read, [&](Value v) {
            return BroadcastsTo(*inference[v].type, type);
          }))
        return std::nullopt;
      inference.SetTypeLike(written[0], like);
      states[written[0].id] = differs(written[0]) ? kChanged : kWrittenAnew;
      continue;
    }
    try {
      prepared[step.id] =
          inference.Infer(*step.op, read, written, purposes_[i]);
    } catch (const Error&) {
      return std::nullopt;
    }
    for (size_t k = 0; k < written.size(); ++k) {
      if (!written[k]) continue;
      if (inference[written[k]].pattern != patterns[k]) return std::nullopt;
      states[written[k].id] = differs(written[k]) ? kChanged : kWrittenAnew;
    }
  }
  if (!same_answers(steps_.size())) return std::nullopt;
  return prepared;
}

}  // namespace doppio
