// Elementwise work on int8 and uint8 that stand for (q - zero) scale, on the
// CPU only.

#ifndef DOPPIO_OPERATORS_KERNELS_LINEAR_QUANTIZATION_H_
#define DOPPIO_OPERATORS_KERNELS_LINEAR_QUANTIZATION_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

// Quantising divides by the scale, rounds ties to even, adds the zero point and
// saturates. NaN becomes the least number.
struct ByteScale {
  // Flipping the top bit of an int8 gives the uint8 that is 128 above it.
  int flip() const { return is_signed ? 128 : 0; }
  int unsigned_zero() const { return zero ^ flip(); }

  float scale = 1;
  uint8_t zero = 0;  // Its bits.
  bool is_signed = false;
};

void QuantizeBytes(const Context& ctx, int64_t count, const float* x,
                   const ByteScale& by, uint8_t* y);

// The uint8 that spread over the range of x and 0. If that is empty, the scale
// is 1.
ByteScale ScaleForRange(const Context& ctx, int64_t count, const float* x);

// Bytes [outer, channels, inner], with a scale and a zero point for each
// channel.
struct ChannelBytes {
  int64_t outer, channels, inner;
  const uint8_t* data;
  bool is_signed;
  const float* scales;
  const uint8_t* zeros;  // May be null.
};
void DequantizeBytes(const Context& ctx, const ChannelBytes& x, float* y);

// y = a + b, or relu of that. It may be a or b.
struct ByteSum {
  int64_t count;
  const uint8_t *a, *b;
  uint8_t* y;
  ByteScale a_scale, b_scale, y_scale;
  bool relu;
};
void AddBytes(const Context& ctx, const ByteSum& sum);

// Takes from each window the byte that stands for the most. The channels are
// last, and every window has a tap inside the image.
void MaxPoolBytes(const Context& ctx, const Window& window, const ByteScale& by,
                  const uint8_t* x, uint8_t* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_LINEAR_QUANTIZATION_H_
