// The kernels of cpu/ that accelerators have too, for operators that are
// OnDevice. Each goes to the context's stream if there is one.

#ifndef DOPPIO_OPERATORS_KERNELS_DISPATCH_H_
#define DOPPIO_OPERATORS_KERNELS_DISPATCH_H_

#include "doppio/operators/kernels/sliding.h"
#include "doppio/operators/kernels/softmax.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::kernels::dispatch {

template <class T>
void Gemm(const Context& ctx, const Product<T>& product) {
  ctx.stream ? ctx.stream->products<T>().Gemm(product)
             : kernels::Gemm(ctx, product);
}

template <class T>
void BatchGemm(const Context& ctx, const Product<T>& first,
               const Batch& batch) {
  ctx.stream ? ctx.stream->products<T>().Gemm(first, batch)
             : kernels::BatchGemm(ctx, first, batch);
}

// Of the rest, T must be named.
#define DOPPIO_DISPATCHED(family, Name)                \
  template <class T, class... Args>                    \
  void Name(const Context& ctx, const Args&... args) { \
    ctx.stream ? ctx.stream->family<T>().Name(args...) \
               : kernels::Name<T>(ctx, args...);       \
  }

DOPPIO_DISPATCHED(rows, Softmax)
DOPPIO_DISPATCHED(images, SwapLastAxes)
DOPPIO_DISPATCHED(images, ApplyEpilogue)
DOPPIO_DISPATCHED(images, InputGradient)
DOPPIO_DISPATCHED(images, FilterGradient)
DOPPIO_DISPATCHED(images, MaxPool)
DOPPIO_DISPATCHED(images, MaxPoolGradient)
DOPPIO_DISPATCHED(images, MeanAtMaxima)
DOPPIO_DISPATCHED(images, AveragePool)
DOPPIO_DISPATCHED(images, AveragePoolGradient)
DOPPIO_DISPATCHED(solvers, CholeskyGradient)
DOPPIO_DISPATCHED(solvers, TriangularSolve)

#undef DOPPIO_DISPATCHED

template <class T>
void Convolve(const Context& ctx, const Convolution& conv, const T* x,
              const T* w, const T* packed, const Epilogue<T>& epilogue, T* y) {
  ctx.stream ? ctx.stream->images<T>().Convolve(conv, x, w, epilogue, y)
             : kernels::Convolve(ctx, conv, x, w, packed, epilogue, y);
}

}  // namespace doppio::kernels::dispatch

#endif  // DOPPIO_OPERATORS_KERNELS_DISPATCH_H_
