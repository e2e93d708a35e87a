#include "doppio/workspace/executor/fusion.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/executor/rewrites.h"
#include "doppio/workspace/graph/matcher.h"

namespace doppio {
namespace {

using kernels::Expression;

// That of a Formula which computes all its outputs, and is no view.
std::optional<Expression> ExpressionOf(const Task& task) {
  if (task.node.type() != "Formula" ||
      std::ranges::any_of(task.shapes.outputs(), [](const Shapes::Output& o) {
        return o.view_of >= 0;
      })) {
    return std::nullopt;
  }
  return Expression::Parse(task.node.args.Find("formula")->strings()[0]);
}

// The first formulas are inlined into the last, whose outputs it keeps.
Node Merge(const std::vector<Task>& tasks, const std::vector<int>& members,
           const std::vector<std::optional<Expression>>& expressions,
           std::vector<int>& term_of) {
  constexpr int kInside = -2;
  Node node = tasks[members.back()].node;
  node.inputs.clear();
  for (const int t : members) {
    for (const Value input : tasks[t].node.inputs) term_of[input.id] = -1;
  }
  for (const int t : members) {
    for (const Value input : tasks[t].node.inputs) {
      if (term_of[input.id] != -1) continue;
      term_of[input.id] = static_cast<int>(node.inputs.size());
      node.inputs.push_back(input);
    }
    for (const Value output : tasks[t].node.outputs) {
      if (output) term_of[output.id] = kInside;
    }
  }
  Expression whole(static_cast<int>(node.inputs.size()));
  std::vector<int> operands;
  for (const int t : members) {
    operands.clear();
    for (const Value input : tasks[t].node.inputs)
      operands.push_back(term_of[input.id]);
    whole.results = whole.Inline(*expressions[t], operands);
    for (size_t i = 0; i < tasks[t].node.outputs.size(); ++i) {
      if (const Value output = tasks[t].node.outputs[i])
        term_of[output.id] = whole.results[i];
    }
  }
  node.args = {{"formula", whole.ToString()}};
  return node;
}

bool TakeActivation(Node& layer, const kernels::Term& term) {
  const std::string_view name = InfoOf(term.function).name;
  if (layer.outputs.size() > 1 ||
      std::ranges::count(layer.kind->schema.FindArg("activation")->choices,
                         name) == 0)
    return false;
  layer.args.Set({"activation", name});
  return true;
}

bool TakeBias(const Inference& inference, Node& layer,
              const kernels::Term& term, Value b) {
  const TensorType& y = inference.type(layer.outputs[0]);
  const bool plain = layer.type() == "Dense" ||
                     (layer.args.empty() &&
                      inference.type(layer.inputs[0]).shape.rank() == 2 &&
                      inference.type(layer.inputs[1]).shape.rank() == 2);
  if (term.function != kernels::Function::kAdd ||
      term.slots[0] == term.slots[1] || !plain || IsComplex(y.dtype) ||
      (layer.inputs.size() > 2 && layer.inputs[2]) ||
      inference.type(b).shape != Shape{y.shape[-1]}) {
    return false;
  }
  layer.kind = &inference.graph().registry->Get("Dense");
  layer.inputs = {layer.inputs[0], layer.inputs[1], b};
  return true;
}

}  // namespace

void FuseEpilogues(Inference& inference) {
  std::vector<Task>& tasks = inference.tasks;
  std::vector<const Node*> nodes;
  std::set<std::string> layers;
  for (const Task& task : tasks) {
    nodes.push_back(&task.node);
    if (task.node.kind->schema.FindArg("activation"))
      layers.insert(task.node.type());
  }
  const Pattern x = Any("x"), w = Any("w");
  const Pattern biased =
      Made("root", {"Formula"},
           {Made("layer", {"MatMul", "Dense"}, {x, w}), Any("b")});
  const Pattern biased_first =
      Made("root", {"Formula"},
           {Any("b"), Made("layer", {"MatMul", "Dense"}, {x, w})});
  layers.insert("Dense");
  const Pattern activated = Made(
      "root", {"Formula"}, {Made("layer", {layers.begin(), layers.end()}, {})});
  const Matcher matcher(nodes, inference.num_values(),
                        [&](Value v) { return inference.is_result(v); });

  // The layer takes the formula's place, where all its inputs are ready, and
  // the next formula may find it there.
  std::vector<bool> fused(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    if (tasks[t].node.outputs.size() != 1) continue;
    const Value y = tasks[t].node.outputs[0];
    const size_t arity = tasks[t].node.inputs.size();
    for (const Pattern* pattern : {&biased, &biased_first, &activated}) {
      const auto match = pattern->inputs.size() == arity
                             ? matcher.At(y, *pattern)
                             : std::nullopt;
      if (!match) continue;
      const Found& found = match->at("layer");
      Node layer = tasks[found.node].node;
      const std::optional<Expression> e = ExpressionOf(tasks[t]);
      const Argument* activation = layer.args.Find("activation");
      if (!e || found.value != layer.outputs[0]) continue;
      const kernels::Term& term = (*e)[e->results[0]];
      const char* refusal = nullptr;
      if (!found.is_private) {
        refusal = "the value between them is kept or has another reader";
      } else if (activation && activation->strings()[0] != "none") {
        refusal = "that has an activation already";
      } else if (e->size() != e->num_inputs() + 1 ||
                 e->results[0] != e->num_inputs() ||
                 inference.type(y) != inference.type(found.value) ||
                 !(arity == 1 ? TakeActivation(layer, term)
                              : TakeBias(inference, layer, term,
                                         match->at("b").operand))) {
        refusal = "it is no bias or activation that this layer takes";
      }
      LogFusion(inference, tasks[t].node, tasks[found.node].node, refusal);
      if (refusal) continue;
      layer.outputs[0] = y;
      tasks[t] = inference.Prepare(std::move(layer));
      fused[found.node] = true;
      break;
    }
  }
  EraseTasks(inference, fused);
}

void FuseFormulas(Inference& inference) {
  // Enough to hide memory traffic, and few enough to keep preparing linear.
  constexpr int kMostTerms = 512;
  // The operands of a fused formula must all exist at once. A long sum of large
  // terms is therefore cut, so that each part frees its own.
  constexpr int64_t kMostHeldOperands = 8, kAlwaysHeldBytes = 256 << 10;
  constexpr int kNobody = -1, kSeveral = -2;
  std::vector<Task>& tasks = inference.tasks;
  std::vector<std::optional<Expression>> expressions(tasks.size());
  // A group goes by the index of its last task.
  std::vector<std::vector<int>> members(tasks.size());
  std::vector<int> terms(tasks.size()), reader(inference.num_values(), kNobody);
  const auto note = [](int& known, int group) {
    if (group != kNobody)
      known = known == kNobody || known == group ? group : kSeveral;
  };
  const auto result_of = [&](const Task& task) -> const TensorType& {
    return inference.type(*std::ranges::find_if(
        task.node.outputs, [](Value v) { return v.id >= 0; }));
  };
  const auto size_of = [&](const Task& task) {
    return result_of(task).shape.size();
  };

  // By group, the bytes of the computed values that it reads; by value, the
  // group that last counted it.
  std::vector<int64_t> held(tasks.size());
  std::vector<int> held_by(inference.num_values(), kNobody);
  const auto more_held = [&](const Task& task, int group) {
    int64_t bytes = 0;
    for (const Value v : task.node.inputs) {
      if (!inference.fact(v).blob && held_by[v.id] != group)
        bytes += inference.type(v).bytes();
    }
    for (const Value v : task.node.outputs) {
      if (v && held_by[v.id] == group) bytes -= inference.type(v).bytes();
    }
    return bytes;
  };
  const auto refusal_of = [&](int t, int group) -> const char* {
    const Task &task = tasks[t], &last = tasks[group];
    if (terms[group] + expressions[t]->size() > kMostTerms)
      return "the formula would be too long";
    if (size_of(task) != 1 && size_of(task) != size_of(last))
      return "its result is broadcast, and would be computed many times";
    if (task.context.device != last.context.device)
      return "they are on different devices";
    const int64_t more = more_held(task, group);
    const int64_t limit =
        std::max(kAlwaysHeldBytes, kMostHeldOperands * result_of(last).bytes());
    return more > 0 && held[group] + more > limit
               ? "too many operands would be held at once"
               : nullptr;
  };

  std::vector<bool> inlined(tasks.size());
  for (int t = static_cast<int>(tasks.size()); t-- > 0;) {
    const Task& task = tasks[t];
    expressions[t] = ExpressionOf(task);
    int group = kSeveral;
    if (expressions[t]) {
      group = kNobody;
      for (const Value v : task.node.outputs) {
        if (v) note(group, inference.is_result(v) ? kSeveral : reader[v.id]);
      }
      if (group >= 0) {
        const char* refusal = refusal_of(t, group);
        LogFusion(inference, task.node, tasks[group].node, refusal);
        inlined[t] = !refusal;
      }
      if (!inlined[t]) group = t;
      held[group] += more_held(task, group);
      for (const Value v : task.node.inputs) held_by[v.id] = group;
      terms[group] += expressions[t]->size();
      members[group].push_back(t);
    }
    for (size_t i = 0; i < task.node.inputs.size(); ++i) {
      if (task.Reads(i)) note(reader[task.node.inputs[i].id], group);
    }
  }
  std::vector<int> term_of(inference.num_values());
  for (size_t t = 0; t < tasks.size(); ++t) {
    if (members[t].size() < 2) continue;
    std::ranges::reverse(members[t]);
    tasks[t] =
        inference.Prepare(Merge(tasks, members[t], expressions, term_of));
  }
  EraseTasks(inference, inlined);
}

}  // namespace doppio
