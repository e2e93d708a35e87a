// The CPU's convolution by its definition, for float and double. Both functions
// work within the caller's Launch, on what PackFilters made.

#ifndef DOPPIO_OPERATORS_KERNELS_DIRECT_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_DIRECT_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// The distances in Y and in the residual, in elements, from one image to the
// next and between neighbours along each axis.
struct OutputSteps {
  static OutputSteps Dense(const Convolution& conv) {
    const int64_t row = conv.window.axes[2].out * conv.filters;
    const int64_t layer = conv.window.axes[1].out * row;
    return {conv.window.axes[0].out * layer, {layer, row, conv.filters}};
  }
  bool operator==(const OutputSteps&) const = default;

  // Where a line of outputs begins. Lines count through the whole batch.
  int64_t OfLine(const Window& window, int64_t line) const {
    const int64_t plane = line / window.axes[1].out;
    return plane / window.axes[0].out * image +
           plane % window.axes[0].out * axes[0] +
           line % window.axes[1].out * axes[1];
  }

  int64_t image;
  std::array<int64_t, 3> axes;
};

// Neither Y nor W may be empty.
template <class T>
void ConvolveDirectly(const Context& ctx, Convolution conv, const T* x,
                      const T* packed, const Epilogue<T>& epilogue,
                      OutputSteps steps, T* y);

// Its part for one filter in each channel.
template <class T>
void Depthwise(const Context& ctx, const Window& window, const T* x,
               const T* packed, const Epilogue<T>& epilogue,
               const OutputSteps& steps, T* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_DIRECT_CONVOLUTION_H_
