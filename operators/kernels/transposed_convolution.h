// A transposed convolution on the CPU, for float and double, as several
// ordinary ones. The outputs whose places leave the same remainders by the
// strides are a phase. They all use the same taps, on consecutive inputs.
//
// `conv` is the convolution that is transposed: it runs from Y to X.

#ifndef DOPPIO_OPERATORS_KERNELS_TRANSPOSED_CONVOLUTION_H_
#define DOPPIO_OPERATORS_KERNELS_TRANSPOSED_CONVOLUTION_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// Whether every phase has weights, which the rest of this file requires.
bool HasPhases(const Convolution& conv);

// The packed form depends on the kernel and the strides, but on no other part
// of the window.
template <class T>
int64_t PackedPhasesSize(const Context& ctx, const Convolution& conv);
template <class T>
void PackPhases(const Context& ctx, const Convolution& conv, const T* w,
                T* packed);

template <class T>
void ConvolvePhases(const Context& ctx, const Convolution& conv, const T* x,
                    const T* packed, const Epilogue<T>& epilogue, T* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_TRANSPOSED_CONVOLUTION_H_
