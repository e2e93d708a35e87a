// Pooling and its gradients, in float or double, on images with their channels
// last. Every window has a tap inside the image.

#ifndef DOPPIO_OPERATORS_KERNELS_POOL_H_
#define DOPPIO_OPERATORS_KERNELS_POOL_H_

#include "doppio/core/context.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

namespace cpu {
template <class T>
void MaxPool(const Context& ctx, const Window& window, const T* x, T* y);
template <class T>
void MaxPoolGradient(const Context& ctx, const Window& window, const T* x,
                     const T* y, const T* dy, T* dx);
template <class T>
void MeanAtMaxima(const Context& ctx, const Window& window, const T* x,
                  const T* y, const T* v, T* means);
template <class T>
void AveragePool(const Context& ctx, const Window& window, bool count_padding,
                 const T* x, T* y);
template <class T>
void AveragePoolGradient(const Context& ctx, const Window& window,
                         bool count_padding, const T* dy, T* dx);
}  // namespace cpu

template <class T>
class PoolKernels {
 public:
  virtual ~PoolKernels() = default;
  virtual void MaxPool(const Window& window, const T* x, T* y) = 0;
  virtual void MaxPoolGradient(const Window& window, const T* x, const T* y,
                               const T* dy, T* dx) = 0;
  virtual void MeanAtMaxima(const Window& window, const T* x, const T* y,
                            const T* v, T* means) = 0;
  virtual void AveragePool(const Window& window, bool count_padding, const T* x,
                           T* y) = 0;
  virtual void AveragePoolGradient(const Window& window, bool count_padding,
                                   const T* dy, T* dx) = 0;
};

// The maximum keeps a NaN.
template <class T>
void MaxPool(const Context& ctx, const Window& window, const T* x, T* y) {
  Dispatch(ctx, cpu::MaxPool<T>, &PoolKernels<T>::MaxPool, window, x, y);
}

// The elements that equal their window's maximum share its gradient equally.
// If the windows tile the image, dx may be x.
template <class T>
void MaxPoolGradient(const Context& ctx, const Window& window, const T* x,
                     const T* y, const T* dy, T* dx) {
  Dispatch(ctx, cpu::MaxPoolGradient<T>, &PoolKernels<T>::MaxPoolGradient,
           window, x, y, dy, dx);
}

// Its adjoint: averages v, which is laid out like x, over those elements.
template <class T>
void MeanAtMaxima(const Context& ctx, const Window& window, const T* x,
                  const T* y, const T* v, T* means) {
  Dispatch(ctx, cpu::MeanAtMaxima<T>, &PoolKernels<T>::MeanAtMaxima, window, x,
           y, v, means);
}

// The divisor counts the taps inside the image, or else all.
template <class T>
void AveragePool(const Context& ctx, const Window& window, bool count_padding,
                 const T* x, T* y) {
  Dispatch(ctx, cpu::AveragePool<T>, &PoolKernels<T>::AveragePool, window,
           count_padding, x, y);
}

template <class T>
void AveragePoolGradient(const Context& ctx, const Window& window,
                         bool count_padding, const T* dy, T* dx) {
  Dispatch(ctx, cpu::AveragePoolGradient<T>,
           &PoolKernels<T>::AveragePoolGradient, window, count_padding, dy, dx);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_POOL_H_
