#include "doppio/workspace/onnx/writer.h"

#include <algorithm>
#include <unordered_set>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/shape_program.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/workspace.h"

namespace doppio::onnx {
namespace {

std::vector<std::string> Names(const Terms& terms) {
  std::vector<std::string> names;
  for (const Term term : terms) names.push_back(term ? term->name : "");
  return names;
}

OperatorDef FillOf(const Tensor& tensor, const std::string& name) {
  const Argument values =
      IsFloat(tensor.dtype())
          ? Argument("values", tensor.Cast(DType::kFloat64).ToVector<double>())
          : Argument("values", tensor.Cast(DType::kInt64).ToVector<int64_t>());
  const Argument dtype("dtype", tensor.dtype());
  if (tensor.shape().rank() > 0) {
    return MakeOperator("GivenTensorFill", {}, {name},
                        {{"shape", tensor.shape()}, dtype, values});
  }
  const Argument value = IsFloat(tensor.dtype())
                             ? Argument("value", values.floats()[0])
                             : Argument("value", values.ints()[0]);
  return MakeOperator("ConstantFill", {}, {name}, {dtype, value});
}

bool GivesSmallResults(const NetDef& net, const Workspace& workspace) {
  Graph graph = ToGraph(net, workspace.registry());
  ExpandComposites(graph);
  Inference inference(graph, {.threads = 1, .optimize = false});
  for (const auto& [name, value] : graph.fed)
    inference.SetWeight(value, workspace.GetBlob(name));
  const ShapeProgram program(graph, inference);
  return std::ranges::all_of(
      net.external_output(), [&](const std::string& name) {
        return inference[graph.Last(name)].type->shape.size() <= Writer::kSmall;
      });
}

}  // namespace

Term Writer::Input(const Form& form) {
  DOPPIO_ENFORCE(form.rank >= 0 && form.rank <= Shape::kMaxRank,
                 "a tensor must have 0 to {} axes, got {}", Shape::kMaxRank,
                 form.rank);
  TermData& term = terms_.emplace_back(TermData{form, this});
  if (term.rank == 0) term.size = 1;
  return &term;
}

Term Writer::Constant(Tensor tensor) {
  const Term term =
      Input({tensor.dtype(), tensor.shape().rank(), tensor.size()});
  term->tensor = std::move(tensor);
  return term;
}

Term Writer::Weight(Tensor tensor) {
  const Term term = Constant(std::move(tensor));
  term->is_weight = true;
  return term;
}

// None unless the step is deterministic and all its tensors small constants.
Terms Writer::Fold(const Step& step, size_t count) {
  const bool known = std::ranges::all_of(step.inputs, [](Term x) {
    return !x || (x->is_constant() && x->size <= kSmall);
  });
  if (!known || step.type == "Dropout") return {};
  Workspace workspace;
  std::vector<std::string> inputs, outputs;
  for (const Term input : step.inputs) {
    inputs.push_back(input ? fmt::format("x{}", inputs.size()) : "");
    if (input) workspace.Feed(inputs.back(), *input->tensor);
  }
  while (outputs.size() < count)
    outputs.push_back(fmt::format("y{}", outputs.size()));
  const NetDef net =
      MakeNet({MakeOperator(step.type, inputs, outputs, step.args)}, outputs);
  if (!GivesSmallResults(net, workspace)) return {};
  workspace.Run(net, {.threads = 1});
  Terms results;
  for (const std::string& name : outputs)
    results.push_back(Constant(workspace.Fetch(name)));
  return results;
}

Terms Writer::Emit(std::string_view type, const Terms& inputs,
                   const Arguments& args, const std::vector<Form>& results) {
  Step step = {std::string(type), inputs, {}, args};
  while (!step.inputs.empty() && !step.inputs.back()) step.inputs.pop_back();
  if (Terms folded = Fold(step, results.size()); !folded.empty()) return folded;
  for (const Form& form : results)
    step.outputs.emplace_back(Input(form))->step = std::ssize(steps_);
  return steps_.emplace_back(std::move(step)).outputs;
}

NetAndWeights Writer::Finish(
    const std::vector<std::pair<std::string, Term>>& outputs,
    std::set<std::string> taken_names) {
  NetAndWeights model;
  std::unordered_set<Term> needed;
  Terms results;
  for (auto [name, term] : outputs) {
    if (term->name != name) {
      steps_.push_back({"Copy", {term}, {Input(*term)}});
      term = steps_.back().outputs[0];
      term->name = name;
    }
    results.push_back(term);
    needed.insert(term);
    model.net.add_external_output(name);
  }
  std::vector<const Step*> kept;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (std::ranges::none_of(step->outputs,
                             [&](Term y) { return needed.contains(y); }))
      continue;
    needed.insert(step->inputs.begin(), step->inputs.end());
    needed.insert(step->outputs.begin(), step->outputs.end());
    kept.push_back(&*step);
  }
  std::ranges::reverse(kept);

  std::string stem;
  size_t next_stem = 0, count = 0;
  for (size_t i = 0; i < terms_.size(); ++i) {
    for (; next_stem < stems_.size() && stems_[next_stem].first <= i;
         count = 0) {
      stem = stems_[next_stem++].second;
    }
    TermData& term = terms_[i];
    if (!needed.contains(&term)) continue;
    while (term.name.empty()) {
      std::string name = fmt::format("{}/{}", stem, ++count);
      if (taken_names.insert(name).second) term.name = std::move(name);
    }
    if (term.is_weight)
      model.weights.emplace_back(term.name, std::move(*term.tensor));
  }

  const auto fill_constants = [&](const Terms& terms) {
    for (const Term term : terms) {
      if (term && term->is_constant() && needed.erase(term)) {
        *model.net.add_op() = FillOf(*term->tensor, term->name);
      }
    }
  };
  for (const Step* step : kept) {
    fill_constants(step->inputs);
    *model.net.add_op() = MakeOperator(step->type, Names(step->inputs),
                                       Names(step->outputs), step->args);
  }
  fill_constants(results);
  return model;
}

}  // namespace doppio::onnx
