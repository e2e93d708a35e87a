// What the operators on int8 and uint8 share.

#ifndef DOPPIO_OPERATORS_QUANTIZED_BYTES_H_
#define DOPPIO_OPERATORS_QUANTIZED_BYTES_H_

#include <cstdint>
#include <string_view>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/linear_quantization.h"

namespace doppio::quantized {

// The flags of a port that takes either type.
inline constexpr unsigned kBytes = kNarrow | kNoGradient;

inline void EnforceBytes(std::string_view name, DType dtype) {
  DOPPIO_ENFORCE(dtype == DType::kInt8 || dtype == DType::kUInt8,
                 "{} must be int8 or uint8, not {}", name, dtype);
}

inline const uint8_t* BytesOf(AnyIn x) {
  return static_cast<const uint8_t*>(x.raw());
}

// The zero point may be absent.
inline kernels::ByteScale ScaleOf(DType dtype, float scale, AnyIn zero) {
  return {scale, zero.present() ? *BytesOf(zero) : uint8_t{0},
          dtype == DType::kInt8};
}

// For examples: any numbers of either type.
inline Sample AnyBytes(const Shape& shape, bool is_signed = false) {
  return is_signed ? Integers(shape, -128, 128).As(DType::kInt8)
                   : Integers(shape, 0, 256).As(DType::kUInt8);
}

}  // namespace doppio::quantized

#endif  // DOPPIO_OPERATORS_QUANTIZED_BYTES_H_
