#include "doppio/core/builder.h"

#include <utility>

namespace doppio {

Builder::Builder(Values inputs, Values outputs, Arguments args, int next_id)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      next_id_(next_id),
      args_(std::move(args)) {}

Value Builder::Op(std::string_view type, const Values& inputs,
                  const Arguments& args) {
  return Op(type, inputs, args, 1)[0];
}

Values Builder::Op(std::string_view type, const Values& inputs,
                   const Arguments& args, int count) {
  Values outputs;
  for (int i = 0; i < count; ++i) outputs.push_back({next_id_++});
  emitted_.push_back({std::string(type), inputs, outputs, args});
  return outputs;
}

Value Builder::Formula(std::string_view formula, const Values& inputs) {
  return Op("Formula", inputs, {{"formula", formula}});
}

Value Builder::SumLike(Value x, Value like) { return Op("SumLike", {x, like}); }

void Builder::SetOutput(int i, Value value) {
  results_.resize(outputs_.size());
  if (has_output(i)) results_[i] = value;
}

void Builder::SetOutputs(const Values& values) {
  for (int i = 0; i < static_cast<int>(values.size()); ++i) {
    SetOutput(i, values[i]);
  }
}

GradientBuilder::GradientBuilder(Values inputs, Values outputs,
                                 Values output_grads, std::vector<bool> wanted,
                                 Arguments args, int next_id)
    : Builder(std::move(inputs), std::move(outputs), std::move(args), next_id),
      output_grads_(std::move(output_grads)),
      input_grads_(inputs_.size()),
      wanted_(std::move(wanted)),
      read_(outputs_.size()),
      set_(inputs_.size()) {}

Value GradientBuilder::output(int i) {
  if (i >= num_outputs()) outputs_.resize(i + 1);
  if (!outputs_[i]) outputs_[i] = {next_id_++};
  return outputs_[i];
}

Value GradientBuilder::output_grad(int i) {
  if (!has_output_grad(i)) return Op("FillLike", {output(i)});
  read_[i] = true;
  return output_grads_[i];
}

void GradientBuilder::SetInputGrad(int i, Value gradient) {
  if (!wants_input_grad(i)) return;
  input_grads_[i] = gradient;
  set_[i] = true;
}

void GradientBuilder::SetInputGrads(const Values& gradients) {
  for (int i = 0; i < static_cast<int>(gradients.size()); ++i) {
    SetInputGrad(i, gradients[i]);
  }
}

}  // namespace doppio
