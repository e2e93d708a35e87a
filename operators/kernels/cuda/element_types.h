// Each calls `body` with a value of the type that bodies use for an element.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_ELEMENT_TYPES_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_ELEMENT_TYPES_H_

#include <cstdint>

#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/cuda/bodies/portable.h"

namespace doppio::kernels::cuda {

// For elements that are only moved.
template <class Body>
void VisitSize(int64_t bytes, const Body& body) {
  if (bytes == 1) return body(uint8_t());
  if (bytes == 4) return body(0.0F);
  if (bytes == 8) return body(0.0);
  body(Complex<double>());
}

// For the float types. A complex type counts as the type of its parts.
template <class Body>
void VisitRealParts(DType type, const Body& body) {
  if (type == DType::kFloat32 || type == DType::kComplex64) return body(0.0F);
  body(0.0);
}

// For those, int32 and int64.
template <class Body>
void VisitParts(DType type, const Body& body) {
  if (type == DType::kInt32) return body(int32_t());
  if (type == DType::kInt64) return body(int64_t());
  VisitRealParts(type, body);
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_ELEMENT_TYPES_H_
