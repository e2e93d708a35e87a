// Describes and checks the features that a policy takes. The functions keep no
// state, and are safe from several threads. The specs' names must differ.

#ifndef DOPPIO_WORKSPACE_POLICY_TENSOR_SPEC_H_
#define DOPPIO_WORKSPACE_POLICY_TENSOR_SPEC_H_

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio::policy {

// What one named feature of one observation is like. It is not complex.
struct TensorSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape = {};
  double low = -INFINITY, high = INFINITY;  // Both are allowed.
};

// Returns the outer dimensions, which all tensors must have before their spec's
// shape. Throws one Error with each tensor that is missing, unknown, of another
// type or shape, out of bounds or NaN.
DOPPIO_EXPORT Shape Validate(const std::vector<TensorSpec>& specs,
                             const NamedTensors& tensors);

// Valid random tensors: uniform between finite bounds, and otherwise near the
// one bound or 0.
DOPPIO_EXPORT NamedTensors RandomSample(const std::vector<TensorSpec>& specs,
                                        const Shape& outer, int64_t seed = 0);

}  // namespace doppio::policy

#endif  // DOPPIO_WORKSPACE_POLICY_TENSOR_SPEC_H_
