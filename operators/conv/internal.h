// Operators that only the executor's rewrites emit. Their images have the
// channels last, whatever the order of W.
//
//   Conv(X, W, b, scale, shift, residual; filter_order, Conv's arguments) gives
//     activation((Conv(X, W) + b) scale + shift + residual).
//   ConvGradient is the public one, with `filter_order`.

#ifndef DOPPIO_OPERATORS_CONV_INTERNAL_H_
#define DOPPIO_OPERATORS_CONV_INTERNAL_H_

#include "doppio/core/registry.h"

namespace doppio::conv {

enum FusedInput { kBias = 2, kScale, kShift, kResidual, kNumFusedInputs };

const Registry& InternalOperators();

}  // namespace doppio::conv

#endif  // DOPPIO_OPERATORS_CONV_INTERNAL_H_
