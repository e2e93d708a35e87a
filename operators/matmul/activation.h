// The `activation` argument of the layers.

#ifndef DOPPIO_OPERATORS_MATMUL_ACTIVATION_H_
#define DOPPIO_OPERATORS_MATMUL_ACTIVATION_H_

#include <cmath>

#include "doppio/core/builder.h"
#include "doppio/core/schema.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::matmul {

inline void DescribeActivation(Schema& s, kernels::Activation* activation) {
  s.Arg("activation", &activation->kind, {"none", "relu", "tanh", "sigmoid"},
        "Applied in the same pass.");
}

// The gradient of the first output before its activation.
inline Value GradientBefore(kernels::Activation activation,
                            GradientBuilder& g) {
  constexpr const char* kSlopes[] = {"dy, y -> y > 0 ? dy : 0",
                                     "dy, y -> dy * (1 - y * y)",
                                     "dy, y -> dy * y * (1 - y)"};
  const Value dy = g.output_grad(0);
  if (activation == kernels::Activation::kNone) return dy;
  return g.Formula(kSlopes[activation.kind - 1], {dy, g.output(0)});
}

// For references.
inline double Activate(kernels::Activation activation, double z) {
  const double results[] = {z, z < 0 ? 0 : z, std::tanh(z),
                            1 / (1 + std::exp(-z))};
  return results[activation.kind];
}

}  // namespace doppio::matmul

#endif  // DOPPIO_OPERATORS_MATMUL_ACTIVATION_H_
