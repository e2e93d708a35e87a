// Convolution in float32 with fewer multiplications (Lavin and Gray, "Fast
// algorithms for convolutional neural networks"). For each channel and filter,
// 4 by 4 outputs of a 3 by 3 kernel take 36 products, not 144. Along one axis,
// 9 - k outputs of k taps take 8.
//
// The transformed filters are up to four times as large as W, so they are not
// kept: each run makes a few at a time, from the panels that Convolve
// reads.

#ifndef DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_
#define DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// Whether these filters suit it, which the rest of this file requires. The
// size of the images plays no part.
bool SuitsWinograd(const Convolution& conv);
// Whether it is also faster than Convolve.
bool WinogradPays(const Convolution& conv);

// Writes a gain for each channel, the largest size of its weights, after what
// PackFilters wrote.
void AppendGains(const Context& ctx, const Convolution& conv, float* packed);

// The inverse of PackFilters, for these filters.
void UnpackFilters(const Context& ctx, const Convolution& conv,
                   const float* packed, float* w);

// The transforms mix all pixels of a tile, so the rounding of a huge one, or a
// NaN, would reach outputs whose windows do not hold it. The gains serve to
// find such tiles, which are then convolved by the definition.
void WinogradConvolve(const Context& ctx, const Convolution& conv,
                      const float* x, const float* packed,
                      const Epilogue<float>& epilogue, float* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_
