// Convolution and its gradients, for float and double, on images with their
// channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/dispatch.h"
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

// Rearranges W for this CPU, into PackedFiltersSize elements.
template <class T>
int64_t PackedFiltersSize(const Context& ctx, const Convolution& conv);
template <class T>
void PackFilters(const Context& ctx, const Convolution& conv, const T* w,
                 T* packed);

namespace cpu {
template <class T>
void Convolve(const Context& ctx, const Convolution& conv, const T* x,
              const T* w, const T* packed, const Epilogue<T>& epilogue, T* y);
template <class T>
void InputGradient(const Context& ctx, const Convolution& conv, const T* dy,
                   const T* w, T* dx);
template <class T>
void FilterGradient(const Context& ctx, const Convolution& conv, const T* x,
                    const T* dy, T* dw);
template <class T>
void ImagePatches(const Context& ctx, const Convolution& conv, const T* x,
                  T* y);
}  // namespace cpu

template <class T>
class ConvolutionKernels {
 public:
  virtual ~ConvolutionKernels() = default;
  virtual void Convolve(const Convolution& conv, const T* x, const T* w,
                        const T* packed, const Epilogue<T>& epilogue, T* y) = 0;
  virtual void InputGradient(const Convolution& conv, const T* dy, const T* w,
                             T* dx) = 0;
  virtual void FilterGradient(const Convolution& conv, const T* x, const T* dy,
                              T* dw) = 0;
  virtual void ImagePatches(const Convolution& conv, const T* x, T* y) = 0;
};

// Reads `packed` if there is one, and otherwise W.
template <class T>
void Convolve(const Context& ctx, const Convolution& conv, const T* x,
              const T* w, const T* packed, const Epilogue<T>& epilogue, T* y) {
  Dispatch(ctx, cpu::Convolve<T>, &ConvolutionKernels<T>::Convolve, conv, x, w,
           packed, epilogue, y);
}

template <class T>
void InputGradient(const Context& ctx, const Convolution& conv, const T* dy,
                   const T* w, T* dx) {
  Dispatch(ctx, cpu::InputGradient<T>, &ConvolutionKernels<T>::InputGradient,
           conv, dy, w, dx);
}

template <class T>
void FilterGradient(const Context& ctx, const Convolution& conv, const T* x,
                    const T* dy, T* dw) {
  Dispatch(ctx, cpu::FilterGradient<T>, &ConvolutionKernels<T>::FilterGradient,
           conv, x, dy, dw);
}

// What each output position sees of x, as a row of y. The columns are in the
// order of a filter's weights, for each group in turn. y must not be empty.
template <class T>
void ImagePatches(const Context& ctx, const Convolution& conv, const T* x,
                  T* y) {
  Dispatch(ctx, cpu::ImagePatches<T>, &ConvolutionKernels<T>::ImagePatches,
           conv, x, y);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CONVOLUTION_H_
