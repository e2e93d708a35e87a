#include "doppio/workspace/executor/fusion.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/executor/rewrites.h"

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

}  // namespace

void FuseActivations(Inference& inference) {
  std::vector<Task>& tasks = inference.tasks;
  std::vector<int> reads(inference.num_values()), layer(reads.size(), -1);
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Node& node = tasks[t].node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (tasks[t].Reads(i)) ++reads[node.inputs[i].id];
    }
    const Argument* activation = node.args.Find("activation");
    if (node.kind->schema.FindArg("activation") &&
        (!activation || activation->strings()[0] == "none")) {
      layer[node.outputs[0].id] = static_cast<int>(t);
    }
  }
  std::vector<bool> fused(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    if (tasks[t].node.inputs.size() != 1 || tasks[t].node.outputs.size() != 1)
      continue;
    const Value x = tasks[t].node.inputs[0];
    if (!x || layer[x.id] < 0 || reads[x.id] > 1 || inference.is_result(x))
      continue;
    const std::optional<Expression> e = ExpressionOf(tasks[t]);
    if (!e || e->size() != 2 || e->results[0] != 1) continue;
    const std::string_view name = InfoOf((*e)[1].function).name;
    Node node = tasks[layer[x.id]].node;
    if (std::ranges::count(node.kind->schema.FindArg("activation")->choices,
                           name) == 0)
      continue;
    node.args.Set({"activation", name});
    node.outputs[0] = tasks[t].node.outputs[0];
    tasks[layer[x.id]] = inference.Prepare(std::move(node));
    fused[t] = true;
  }
  EraseTasks(inference, fused);
}

void FuseFormulas(Inference& inference) {
  // Enough to hide memory traffic, and few enough to keep preparing linear.
  constexpr int kMostTerms = 512;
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
  const auto size_of = [&](const Task& task) {
    return inference
        .type(*std::ranges::find_if(task.node.outputs,
                                    [](Value v) { return v.id >= 0; }))
        .shape.size();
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
      // What is broadcast afterwards would be computed many times over.
      inlined[t] =
          group >= 0 && terms[group] + expressions[t]->size() <= kMostTerms &&
          (size_of(task) == 1 || size_of(task) == size_of(tasks[group])) &&
          task.context.device == tasks[group].context.device;
      if (!inlined[t]) group = t;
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
