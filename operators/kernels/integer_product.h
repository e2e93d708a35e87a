// Exact products and convolutions of int8 and uint8, on the CPU only. A matrix
// product is the convolution of images of one pixel, which are its rows.

#ifndef DOPPIO_OPERATORS_KERNELS_INTEGER_PRODUCT_H_
#define DOPPIO_OPERATORS_KERNELS_INTEGER_PRODUCT_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/activation.h"
#include "doppio/operators/kernels/linear_quantization.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

// All that the packed form of the weights depends on, besides the device.
struct ByteFilters {
  bool is_depthwise() const {
    return groups > 1 && groups == filters && channels == 1;
  }

  int64_t filters = 0, groups = 1;
  int64_t channels = 0, taps = 1;  // Of one filter.
  // How many taps in a row read bytes that follow one another in the images.
  int64_t adjacent_taps = 1;
  // W is [channels, filters] with one tap, or else [filters, channels, taps].
  bool filters_last = false;
  bool is_signed = false;
  bool native = false;  // Only if HasByteDot. It changes no result.
};

// For weights [filters, channels / groups, taps] that slide so.
ByteFilters FiltersFor(const Window& window, int64_t filters, int64_t groups);

int64_t PackedFilterBytes(const Context& ctx, const ByteFilters& filters);
void PackByteFilters(const Context& ctx, const ByteFilters& filters,
                     const void* w, void* packed);
void UnpackByteFilters(const Context& ctx, const ByteFilters& filters,
                       const void* packed, void* w);

// One element for each filter, or one for all. It may be null.
template <class T>
struct PerFilter {
  const T* data = nullptr;
  bool is_one = false;
};

// sums = (x - x_zero) (w - w_zero) + sum_bias, which wrap around. The padding
// of x is its zero point. Then, by `type`, y is
//   int32    sums
//   float32  activation(sums scale + bias + residual)
//   a byte   the same, quantised. It takes no residual, and only relu.
// x and y have their channels last. y may be the residual.
struct IntegerProduct {
  const uint8_t* x;
  ByteScale x_scale;  // Of which the scale is not read.
  const uint8_t* packed;
  PerFilter<uint8_t> w_zero;
  const int32_t* sum_bias = nullptr;

  DType type = DType::kInt32;
  void* y = nullptr;
  PerFilter<float> scale = {};
  const float *bias = nullptr, *residual = nullptr;
  Activation activation = {};
  ByteScale y_scale = {};
};

void MultiplyBytes(const Context& ctx, const Window& window,
                   const ByteFilters& filters, const IntegerProduct& product);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_INTEGER_PRODUCT_H_
