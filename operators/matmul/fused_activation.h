#ifndef DOPPIO_OPERATORS_MATMUL_FUSED_ACTIVATION_H_
#define DOPPIO_OPERATORS_MATMUL_FUSED_ACTIVATION_H_

#include <memory>
#include <string>
#include <utility>

#include "doppio/core/schema.h"
#include "doppio/core/shapes.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/matmul/activation.h"

namespace doppio::matmul {

// The activation of an operator that only passes emit. It is one of the named
// ones, or any formula of one input. The operator calls each method from its
// own of that name.
class FusedActivation {
 public:
  FusedActivation() = default;
  explicit FusedActivation(std::string formula) : text_(std::move(formula)) {}

  void Describe(Schema& s) {
    DescribeActivation(s, &named_);
    s.Arg("activation_formula", &text_, "In place of `activation`.");
  }

  void ParseArguments() {
    if (text_.empty()) return;
    parsed_ = std::make_shared<kernels::Expression>(
        kernels::Expression::Parse(text_));
  }

  // `type` is that of the result.
  void Prepare(const Shapes& s, DType type) {
    if (!parsed_ || !s.will_run()) return;
    program_ = kernels::FormulaProgram::ForBlocks(s.context(), *parsed_, type);
  }

  // It points into this object.
  kernels::Activation get() const {
    if (!parsed_) return named_;
    kernels::Activation formula = kernels::Activation::kFormula;
    formula.formula = &program_;
    return formula;
  }

 private:
  kernels::Activation named_;
  std::string text_;
  std::shared_ptr<const kernels::Expression> parsed_;
  kernels::FormulaProgram program_;
};

}  // namespace doppio::matmul

#endif  // DOPPIO_OPERATORS_MATMUL_FUSED_ACTIVATION_H_
