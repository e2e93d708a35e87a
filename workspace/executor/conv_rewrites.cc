#include "doppio/workspace/executor/conv_rewrites.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "doppio/core/log.h"
#include "doppio/operators/conv/internal.h"
#include "doppio/workspace/executor/rewrites.h"

namespace doppio {
namespace {

constexpr unsigned kAll = ~0U;

// An operator that can take its images with the channels last.
struct Mover {
  std::string_view type;
  unsigned inputs, outputs;  // A bit for each port that is an image.
  // Whether it is faster that way, and not merely indifferent.
  bool prefers;
};
constexpr Mover kMovers[] = {
    {"Conv", 1 | 1 << conv::kResidual, 1, true},
    {"ConvGradient", 0b101, 0b110, true},
    {"MaxPool", kAll, kAll, true},
    {"MaxPoolGradient", kAll, kAll, true},
    {"AveragePool", kAll, kAll, true},
    {"AveragePoolGradient", kAll, kAll, true},
    {"AffineChannel", 1, 1, false},
    {"PadImage", 1, 1, false},
    {"PadImageGradient", 1, 1, false},
    {"ResizeNearest", 1, 1, false},
    {"ResizeNearestGradient", 0b11, 1, false},
    {"Concat", kAll, 1, false},
    {"Split", 1, kAll, false},
    {"SumLike", kAll, 1, false},
    {"ReduceSum", 1, 1, false},
    {"ReduceMean", 1, 1, false},
    {"MomentsAbout", kAll, kAll, false},
    {"Formula", kAll, kAll, false},
};

// The node's type, without the 2D of Conv2D and the like.
std::string FamilyOf(const Node& node) {
  std::string type = node.type();
  for (const char* suffix : {"1D", "2D", "3D"}) {
    if (const size_t at = type.find(suffix); at != type.npos) type.erase(at, 2);
  }
  return type;
}

std::string OrderOf(const Node& node) { return TextOf(node, "order", "NCHW"); }

Shape Moved(const Shape& shape) { return shape.Without(1).Append(shape[1]); }

// Calls visit(value) for each input whose elements the task needs.
template <class Visit>
void ForNeededInputs(const Task& task, const Visit& visit) {
  for (size_t i = 0; i < task.node.inputs.size() && task.NeedsRun(); ++i) {
    if (task.Reads(i)) visit(task.node.inputs[i]);
  }
  for (const Shapes::Output& output : task.shapes.outputs()) {
    if (output.view_of >= 0) visit(task.node.inputs[output.view_of]);
  }
}

class Rewriter {
 public:
  explicit Rewriter(Inference& inference)
      : inference_(inference),
        twins_(inference.num_values()),
        exists_(inference.num_values(), true) {
    for (Task& task : std::exchange(inference.tasks, {})) {
      old_.emplace_back(std::move(task));
    }
  }

  void Run() {
    Fuse();
    for (std::optional<Task>& task : old_) {
      if (!task || EmitWithChannelsLast(*task) || EmitViews(*task)) continue;
      ForNeededInputs(*task, [&](Value v) { Restore(v, task->node); });
      inference_.tasks.push_back(std::move(*task));
    }
  }

 private:
  const Shape& shape(Value value) const { return inference_.type(value).shape; }

  // Turns convolutions into the internal ones. Each moves on to the place of an
  // operator that it absorbs, where the residual is sure to exist.
  void Fuse() {
    std::vector<int> readers(inference_.num_values());
    for (const std::optional<Task>& task : old_) {
      if (task) ForNeededInputs(*task, [&](Value v) { ++readers[v.id]; });
    }
    std::vector<int> writers(inference_.num_values(), -1);
    for (int i = 0; i < std::ssize(old_); ++i) {
      if (!old_[i]) continue;
      Node& node = old_[i]->node;
      const std::string family = FamilyOf(node);
      if (family == "Conv" || family == "ConvGradient") {
        node.kind = &conv::InternalOperators().Get(family);
        node.args.Set({"filter_order", OrderOf(node)});
        if (family != "Conv") continue;
        node.inputs.resize(conv::kNumFusedInputs);
        if (node.outputs[0]) writers[node.outputs[0].id] = i;
        continue;
      }
      for (const Value input : node.inputs) {
        const int writer = input ? writers[input.id] : -1;
        if (writer < 0) continue;
        const bool is_private =
            readers[input.id] == 1 && !inference_.is_result(input);
        if (Absorb(*old_[writer], *old_[i], is_private)) {
          writers[node.outputs[0].id] = i;
          old_[i] = std::exchange(old_[writer], std::nullopt);
          break;
        }
      }
    }
  }

  // `is_private` tells that only `reader` needs the convolution's result.
  bool Absorb(Task& convolution, const Task& reader, bool is_private) const {
    Node& node = convolution.node;
    const Node& next = reader.node;
    const Value y = node.outputs[0];
    const bool scales = next.type() == "AffineChannel" && next.inputs[0] == y &&
                        OrderOf(next) == OrderOf(node);
    const bool adds =
        FunctionOfTwo(next) == kernels::Function::kAdd &&
        inference_.type(next.inputs[0]) == inference_.type(next.inputs[1]);
    if (!(scales || adds) || !reader.NeedsRun()) return false;
    const char* refusal = nullptr;
    if (!is_private) {
      refusal = "the value between them is kept or has another reader";
    } else if (convolution.context.device != reader.context.device) {
      refusal = "they are on different devices";
    } else if (TextOf(node, "activation", "none") != "none" ||
               node.inputs[conv::kResidual] ||
               (scales && node.inputs[conv::kScale])) {
      refusal = "that already ends in a step which cannot come before it";
    }
    LogFusion(inference_, next, node, refusal);
    if (refusal) return false;
    if (scales) {
      node.inputs[conv::kScale] = next.inputs[1];
      node.inputs[conv::kShift] = next.inputs[2];
      node.args.Set({"activation", TextOf(next, "activation", "none")});
    } else {
      node.inputs[conv::kResidual] = next.inputs[next.inputs[0] == y];
    }
    node.outputs[0] = next.outputs[0];
    return true;
  }

  // The arguments with which the node does the same with the channels last.
  std::optional<Arguments> MovedArguments(const Node& node, int rank) const {
    if (node.type() == "Formula") return node.args;
    const bool joins = node.type() == "Concat" || node.type() == "Split";
    if (!joins && node.kind->schema.FindArg("order")) {
      if (OrderOf(node) != "NCHW") return std::nullopt;
      return node.args.With({"order", "NHWC"});
    }
    // The rest show by their shapes which axes they work on.
    if (!node.outputs[0]) return std::nullopt;
    const Shape &from = shape(node.inputs[0]), &to = shape(node.outputs[0]);
    if (from.rank() != to.rank()) return std::nullopt;
    if (node.type() == "SumLike") return node.args;
    if (!joins) {
      std::vector<int64_t> axes;
      for (int i = 0; i < rank; ++i) {
        if (Moved(from)[i] != Moved(to)[i]) axes.push_back(i);
      }
      if (axes.empty()) return std::nullopt;
      return node.args.With({"axes", axes});
    }
    if (from[1] == to[1]) return std::nullopt;
    return node.args.Without("order").With({"axis", rank - 1});
  }

  bool EmitWithChannelsLast(const Task& task) {
    Node node = task.node;
    const auto* mover =
        std::ranges::find(kMovers, FamilyOf(node), &Mover::type);
    if (mover == std::end(kMovers)) return false;
    const auto has = [](unsigned ports, size_t i) {
      return ports >> std::min<size_t>(i, 31) & 1;
    };
    int rank = 0;
    bool wanted = mover->prefers;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i] || !has(mover->inputs, i)) continue;
      rank = std::max(rank, shape(node.inputs[i]).rank());
      wanted |= !exists_[node.inputs[i].id];
    }
    if (!wanted) return false;
    const std::optional<Arguments> args = MovedArguments(node, rank);
    // A convolution is prepared anew even if its channels were last already.
    if (!args && !mover->type.starts_with("Conv")) return false;
    if (args) {
      node.args = *args;
      DOPPIO_LOG("{} runs with the channels last",
                 inference_.graph().Place(node));
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Value& input = node.inputs[i];
      if (input && args && has(mover->inputs, i)) {
        input = Twin(input, rank, task.Reads(i), node);
      } else if (input) {
        Restore(input, node);
      }
    }
    for (size_t i = 0; i < node.outputs.size() && args; ++i) {
      Value& output = node.outputs[i];
      // ConvGradient's second output is db or dX, which the rank tells apart.
      if (!output || !has(mover->outputs, i) || shape(output).rank() != rank)
        continue;
      exists_[output.id] = false;
      output = twins_[output.id] = inference_.NewValue();
    }
    inference_.tasks.push_back(inference_.Prepare(std::move(node)));
    for (const Value output : task.node.outputs) {
      if (output && inference_.is_result(output)) Restore(output, task.node);
    }
    return true;
  }

  // A view that keeps the batch and the channels is a view of the twin too.
  // Returns false if the task has none such.
  bool EmitViews(const Task& task) {
    Node rest = task.node;
    for (size_t i = 0; i < rest.outputs.size() && !task.NeedsRun(); ++i) {
      const int viewed = task.shapes.outputs()[i].view_of;
      if (viewed < 0) continue;
      const Value from = rest.inputs[viewed], to = rest.outputs[i];
      if (exists_[from.id] || inference_.is_result(to) ||
          shape(to).rank() < 3 || shape(to).First(2) != shape(from).First(2)) {
        continue;
      }
      const Value twin = EmitTask(
          inference_, "ResizeLike",
          {twins_[from.id], Twin(to, shape(to).rank(), false, rest)}, rest);
      twins_[to.id] = twin;
      exists_[to.id] = false;
      rest.outputs[i] = Value();
    }
    if (rest.outputs == task.node.outputs) return false;
    for (size_t i = 0; i < rest.outputs.size(); ++i) {
      const int viewed = task.shapes.outputs()[i].view_of;
      if (rest.outputs[i] && viewed >= 0) Restore(rest.inputs[viewed], rest);
    }
    inference_.tasks.push_back(inference_.Prepare(std::move(rest)));
    return true;
  }

  // The value with its channels last, as broadcasting to `rank` would see it.
  Value Twin(Value value, int rank, bool with_elements, const Node& user) {
    if (const int missing = rank - shape(value).rank(); missing > 0) {
      Restore(value, user);
      std::vector<int64_t> dims(missing);
      std::iota(dims.begin(), dims.end(), 0);
      return EmitTask(
          inference_, "NCHW2NHWC",
          {EmitTask(inference_, "ExpandDims", {value}, user, {{"dims", dims}})},
          user);
    }
    Value& twin = twins_[value.id];
    if (twin) return twin;
    if (with_elements)
      return twin = EmitTask(inference_, "NCHW2NHWC", {value}, user);
    const Value like = inference_.NewValue();
    TensorType type = inference_.type(value);
    type.shape = Moved(type.shape);
    inference_.fact(like).type = type;
    return like;
  }

  // Makes the value exist as the net has it.
  void Restore(Value value, const Node& user) {
    if (exists_[value.id]) return;
    exists_[value.id] = true;
    EmitTask(inference_, "NHWC2NCHW", {twins_[value.id]}, user, {}, value);
  }

  Inference& inference_;
  std::vector<std::optional<Task>> old_;
  // By value of the net: the same with its channels last, and whether the tasks
  // so far give the value itself.
  Values twins_;
  std::vector<bool> exists_;
};

}  // namespace

std::string TextOf(const Node& node, std::string_view name,
                   const char* fallback) {
  const Argument* argument = node.args.Find(name);
  return argument ? argument->strings().at(0) : fallback;
}

std::optional<kernels::Function> FunctionOfTwo(const Node& node) {
  if (node.type() != "Formula" || node.inputs.size() != 2 ||
      node.outputs.size() != 1) {
    return std::nullopt;
  }
  const auto e = kernels::Expression::Parse(TextOf(node, "formula", ""));
  const kernels::Term& result = e[e.results[0]];
  if (!std::ranges::is_permutation(result.operands(), std::array{0, 1}))
    return std::nullopt;
  return result.function;
}

Value EmitTask(Inference& inference, std::string_view type,
               const Values& inputs, const Node& user, const Arguments& args,
               Value output) {
  if (!output) output = inference.NewValue();
  inference.tasks.push_back(
      inference.Prepare({&inference.graph().registry->Get(type),
                         inputs,
                         {output},
                         args,
                         user.origin}));
  return output;
}

void RewriteConvolutions(Inference& inference) {
  const auto has_windows = [](const Task& task) {
    const auto* mover =
        std::ranges::find(kMovers, FamilyOf(task.node), &Mover::type);
    return mover != std::end(kMovers) && mover->prefers;
  };
  // A program may register the convolutions without the shape operators.
  if (std::ranges::any_of(inference.tasks, has_windows) &&
      inference.graph().registry->Find("NCHW2NHWC")) {
    MergeChannelScalings(inference);
    Rewriter(inference).Run();
  }
}

}  // namespace doppio
