// The parts of convolution's gradients in which each channel has windows of its
// own. They are for float and double on the CPU, with the channels last.

#ifndef DOPPIO_OPERATORS_KERNELS_SLIDING_H_
#define DOPPIO_OPERATORS_KERNELS_SLIDING_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/window.h"

namespace doppio::kernels {

// The weights are [taps, channels].
template <class T>
void DepthwiseInputGradient(const Context& ctx, const Window& window,
                            const T* dy, const T* w, T* dx);
template <class T>
void DepthwiseFilterGradient(const Context& ctx, const Window& window,
                             const T* x, const T* dy, T* dw);

// Adds patches to the images that they would be taken from, on this thread and
// within the caller's Launch. There is a patch for each output of the lines,
// with `width` elements for each tap, which go to the first channels at `x`.
template <class T>
void AddPatches(const Context& ctx, const Window& window, int64_t first_line,
                int64_t end_line, int64_t width, const T* patches, T* x);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SLIDING_H_
