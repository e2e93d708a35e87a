// Convolution and its gradients, for float and double, on images with their
// channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

struct Convolution {
  int64_t group_channels() const { return window.channels / groups; }
  int64_t group_filters() const { return filters / groups; }
  // The number of weights in one filter.
  int64_t depth() const { return window.taps() * group_channels(); }
  // Outputs in the whole batch, for each filter.
  int64_t positions() const { return window.batch * window.outputs(); }
  double multiply_adds() const {
    return static_cast<double>(positions()) * depth() * filters;
  }
  bool is_depthwise() const {
    return groups > 1 && groups == filters && groups == window.channels;
  }

  Window window;
  int64_t filters = 0, groups = 1;
  // W is [filters, taps, channels], or else [filters, channels, taps].
  bool taps_first = true;
};

// Rearranges W for this device, into PackedFiltersSize elements.
template <class T>
int64_t PackedFiltersSize(const Context& ctx, const Convolution& conv);
template <class T>
void PackFilters(const Context& ctx, const Convolution& conv, const T* w,
                 T* packed);

// Reads `packed` if there is one, and otherwise W.
template <class T>
void Convolve(const Context& ctx, const Convolution& conv, const T* x,
              const T* w, const T* packed, const Epilogue<T>& epilogue, T* y);

template <class T>
void InputGradient(const Context& ctx, const Convolution& conv, const T* dy,
                   const T* w, T* dx);
template <class T>
void FilterGradient(const Context& ctx, const Convolution& conv, const T* x,
                    const T* dy, T* dw);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_
