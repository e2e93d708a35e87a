// 3 by 3 convolution in float32 with fewer multiplications (Lavin and Gray,
// "Fast algorithms for convolutional neural networks"). A tile of m by m
// outputs takes (m + 2)^2 products for each channel and filter, not 9 m^2.

#ifndef DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_
#define DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// The first output of a tile.
struct TileCorner {
  TileCorner(const Window& window, int m, int64_t tile) {
    const int64_t across = CeilDiv(window.axes[2].out, m),
                  down = CeilDiv(window.axes[1].out, m);
    image = tile / across / down;
    row = tile / across % down * m;
    column = tile % across * m;
  }
  int64_t image, row, column;
};

// The m that pays best, 2 or 4, or 0 if Convolve is as good or the only way.
int WinogradTile(const Convolution& conv);

int64_t WinogradFiltersSize(const Context& ctx, const Convolution& conv, int m);
void WinogradFilters(const Context& ctx, const Convolution& conv, int m,
                     const float* w, float* filters);

// The transforms mix all pixels of a tile, so the rounding of a huge one, or a
// NaN, would reach outputs whose windows do not hold it. Returns false for an X
// that has such a pixel, which Convolve must take.
bool WinogradIsAccurate(const Context& ctx, const Convolution& conv, int m,
                        const float* x, const float* filters);

void WinogradConvolve(const Context& ctx, const Convolution& conv, int m,
                      const float* x, const float* filters,
                      const Epilogue<float>& epilogue, float* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_WINOGRAD_H_
