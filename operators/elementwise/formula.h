// What operators that are defined by a formula share.

#ifndef DOPPIO_OPERATORS_ELEMENTWISE_FORMULA_H_
#define DOPPIO_OPERATORS_ELEMENTWISE_FORMULA_H_

#include <string_view>

#include "doppio/core/builder.h"

namespace doppio::elementwise {

// The gradient rule of an operator whose inputs and outputs are the formula's.
void DifferentiateFormula(std::string_view formula, GradientBuilder& g);

// A tensor of one element as one of rank 0, which broadcasts to anything.
inline Value AsScalar(Builder& b, Value x) { return b.Op("AlignAt", {x}); }

}  // namespace doppio::elementwise

#endif  // DOPPIO_OPERATORS_ELEMENTWISE_FORMULA_H_
