#include "doppio/core/builder.h"

#include "doppio/core/internal/rule_call.h"

namespace doppio {

Value GraphWriter::Op(std::string_view type, const Values& inputs,
                      const Arguments& args) {
  return Append(type, inputs, args, 1)[0];
}

Values GraphWriter::Op(std::string_view type, const Values& inputs,
                       const Arguments& args, int count) {
  return Append(type, inputs, args, count);
}

Value GraphWriter::Formula(std::string_view formula, const Values& inputs) {
  return Op("Formula", inputs, {{"formula", formula}});
}

Value GraphWriter::SumLike(Value x, Value like) {
  return Op("SumLike", {x, like});
}

int Builder::num_inputs() const { return static_cast<int>(inputs().size()); }

int Builder::num_outputs() const {
  return static_cast<int>(call_.outputs.size());
}

Value Builder::input(int i) const {
  return i < num_inputs() ? inputs()[i] : Value();
}

const Values& Builder::inputs() const { return call_.inputs; }

bool Builder::has_output(int i) const {
  return i < num_outputs() && call_.outputs[i];
}

const Arguments& Builder::args() const { return call_.args; }

Values Builder::Scan(const Values& carried, const Values& scanned,
                     const Values& captured, const Step& step, bool reverse) {
  return call_.scan(carried, scanned, captured, step, reverse);
}

void Builder::SetOutput(int i, Value value) {
  call_.results.resize(call_.outputs.size());
  if (has_output(i)) call_.results[i] = value;
}

void Builder::SetOutputs(const Values& values) {
  for (int i = 0; i < std::ssize(values); ++i) SetOutput(i, values[i]);
}

Values Builder::Append(std::string_view type, const Values& inputs,
                       const Arguments& args, int count) {
  return call_.graph.Op(type, inputs, args, count);
}

Value GradientBuilder::output(int i) {
  if (i >= num_outputs()) call_.outputs.resize(i + 1);
  if (!call_.outputs[i]) call_.outputs[i] = call_.new_value();
  return call_.outputs[i];
}

bool GradientBuilder::has_output_grad(int i) const {
  return i < std::ssize(call_.output_grads) && call_.output_grads[i];
}

Value GradientBuilder::output_grad(int i) {
  if (!has_output_grad(i)) return Op("FillLike", {output(i)});
  call_.unread[i] = false;
  return call_.output_grads[i];
}

bool GradientBuilder::wants_input_grad(int i) const {
  return i < num_inputs() && call_.wanted[i];
}

void GradientBuilder::SetInputGrad(int i, Value gradient) {
  if (!wants_input_grad(i)) return;
  call_.input_grads[i] = gradient;
  call_.unset[i] = false;
}

void GradientBuilder::SetInputGrads(const Values& gradients) {
  for (int i = 0; i < std::ssize(gradients); ++i) SetInputGrad(i, gradients[i]);
}

}  // namespace doppio
