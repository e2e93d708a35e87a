// Kernels that move, scale or shift the channels of images, in float or double.

#ifndef DOPPIO_OPERATORS_KERNELS_CHANNELS_H_
#define DOPPIO_OPERATORS_KERNELS_CHANNELS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// What becomes of a value v in channel c: activation(v scale[c] + bias[c] +
// residual). Each part may be absent. The residual is laid out like the result,
// and may be the same memory.
template <class T>
struct Epilogue {
  // For the part of the result that begins at this element and channel.
  Epilogue From(int64_t element, int64_t channel) const {
    return {scale ? scale + channel : nullptr, bias ? bias + channel : nullptr,
            residual ? residual + element : nullptr, activation};
  }

  const T* scale = nullptr;
  const T* bias = nullptr;
  const T* residual = nullptr;
  Activation activation = Activation::kNone;
};

namespace cpu {
template <class T>
void SwapLastAxes(const Context& ctx, int64_t count, int64_t rows, int64_t cols,
                  const T* from, T* to);
template <class T>
void ApplyEpilogue(const Context& ctx, int64_t outer, int64_t channels,
                   int64_t inner, const Epilogue<T>& epilogue, const T* x,
                   T* y);
}  // namespace cpu

template <class T>
class ChannelKernels {
 public:
  virtual ~ChannelKernels() = default;
  virtual void SwapLastAxes(int64_t count, int64_t rows, int64_t cols,
                            const T* from, T* to) = 0;
  virtual void ApplyEpilogue(int64_t outer, int64_t channels, int64_t inner,
                             const Epilogue<T>& epilogue, const T* x, T* y) = 0;
};

// Turns [count, rows, cols] into [count, cols, rows], which moves the channels
// of images to the end or back.
template <class T>
void SwapLastAxes(const Context& ctx, int64_t count, int64_t rows, int64_t cols,
                  const T* from, T* to) {
  Dispatch(ctx, cpu::SwapLastAxes<T>, &ChannelKernels<T>::SwapLastAxes, count,
           rows, cols, from, to);
}

// Applies the epilogue to x, which is [outer, channels, inner] and may be y.
template <class T>
void ApplyEpilogue(const Context& ctx, int64_t outer, int64_t channels,
                   int64_t inner, const Epilogue<T>& epilogue, const T* x,
                   T* y) {
  Dispatch(ctx, cpu::ApplyEpilogue<T>, &ChannelKernels<T>::ApplyEpilogue, outer,
           channels, inner, epilogue, x, y);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CHANNELS_H_
