// Holds an operator to what the traits in its schema tell the passes.

#include <memory>
#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

void ExpectSameWithPasses(const Subject& subject, std::string_view context) {
  InContext(context, [&] {
    ComparerOf(subject).Expect(Run(subject, {.optimize = true}), Run(subject),
                               "the net as written");
  });
}

// The subject, and after it an operator on its one output and on new inputs of
// these shapes.
Subject FollowedBy(Subject subject, DType dtype, std::string_view type,
                   const std::vector<Shape>& shapes, const Arguments& args) {
  std::vector<std::string> inputs = subject.output_names;
  for (const Shape& shape : shapes) {
    subject.inputs.push_back(
        Draw({Normal(shape)}, dtype, std::ssize(inputs))[0]);
    inputs.push_back(subject.input_names.emplace_back(
        fmt::format("epilogue/{}", inputs.size())));
  }
  subject.output_names = {inputs[0] + "/fused"};
  auto net = std::make_shared<NetDef>(*subject.net);
  *net->add_op() = MakeOperator(type, inputs, subject.output_names, args);
  net->clear_external_output();
  subject.net = std::move(net);
  return subject;
}

void ExpectEpilogue(const Trial& trial, const TensorType& y) {
  const auto expect = [&](std::string_view step, std::string_view type,
                          const std::vector<Shape>& shapes,
                          const Arguments& args) {
    if (!trial.subject.registry->Find(type)) return;
    ExpectSameWithPasses(FollowedBy(trial.subject, y.dtype, type, shapes, args),
                         fmt::format("with {} in its epilogue", step));
  };
  const Arguments sum = {{"formula", "a, b -> a + b"}};
  expect("a residual", "Formula", {y.shape}, sum);
  if (y.shape.rank() > 0) expect("a bias", "Formula", {{y.shape[-1]}}, sum);
  if (y.shape.rank() > 2) {
    expect("a scale and a shift", "AffineChannel",
           {{y.shape[-1]}, {y.shape[-1]}}, {{"order", "NHWC"}});
  }
  const ArgumentSpec* activation = trial.kind->schema.FindArg("activation");
  if (!activation) return;
  expect("a formula", "Formula", {}, {{"formula", "y -> 3 * y * sigmoid(y)"}});
  for (const std::string& name : activation->choices) {
    if (name != "none")
      expect(name, "Formula", {},
             {{"formula", fmt::format("y -> {}(y)", name)}});
  }
}

// The operator as the body of a Scan, over two rows like its first input.
void ExpectStacks(const Trial& trial) {
  Subject subject = trial.subject;
  const Tensor& row = subject.inputs[0];
  if (!subject.registry->Find("Scan") || row.shape().rank() == Shape::kMaxRank)
    return;
  Tensor rows = Draw({Normal(Shape{2}.Concat(row.shape()))}, row.dtype(), 0)[0];
  subject.inputs[0] = std::move(rows);
  auto body = std::make_shared<NetDef>(*subject.net);
  body->add_external_input(subject.input_names[0]);
  body->add_external_output(subject.output_names[0]);
  subject.net = std::make_shared<NetDef>(MakeNet({MakeOperator(
      "Scan", {subject.input_names[0]}, subject.output_names,
      {{"body", std::shared_ptr<const NetDef>(std::move(body))}})}));
  ExpectSameWithPasses(subject, "for a stack of first inputs");
}

}  // namespace

void CheckTraits(const Trial& trial, const Tensors& outputs) {
  const Schema& schema = trial.kind->schema;
  if (schema.layout.speed == LayoutRule::kFaster)
    ExpectSameWithPasses(trial.subject, "with its channels last");
  const bool is_real = outputs.size() == 1 && IsFloat(outputs[0].dtype()) &&
                       !IsComplex(outputs[0].dtype());
  if ((schema.epilogue || schema.fused_form) && is_real)
    ExpectEpilogue(trial, outputs[0].type());
  if (schema.stacked_form && is_real) ExpectStacks(trial);
}

}  // namespace doppio::check
