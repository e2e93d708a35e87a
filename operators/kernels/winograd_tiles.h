// How Winograd's algorithm cuts images into tiles, and what that costs.

#ifndef DOPPIO_OPERATORS_KERNELS_WINOGRAD_TILES_H_
#define DOPPIO_OPERATORS_KERNELS_WINOGRAD_TILES_H_

#include <algorithm>
#include <cstdint>
#include <span>

#include "doppio/operators/kernels/convolution.h"

namespace doppio::kernels {

// A tile has `points` inputs along this axis. They lie a dilation apart, and
// so do its outputs.
struct TiledAxis : WindowAxis {
  int64_t outputs() const { return points - kernel + 1; }
  int64_t tiles() const {
    const int64_t period = outputs() * dilation;
    return out / period * dilation + std::min(out % period, dilation);
  }

  int64_t points = 1;
};

// Positions count through the whole batch.
struct WinogradTile {
  int64_t input, output;  // The first of each. The input may be padding.
  // Bit i is set if the i-th row or column of inputs is no padding.
  unsigned rows, cols;
  int height, width;  // Of the outputs that exist.
};

// Kernels along one axis are seen as a single row.
struct WinogradTiling {
  explicit WinogradTiling(const Convolution& conv);

  int64_t tiles() const { return images * rows.tiles() * cols.tiles(); }
  int64_t planes() const { return rows.points * cols.points; }
  // From a tile's first input to its last.
  int64_t reach() const {
    return (rows.points - 1) * rows.dilation * cols.in +
           (cols.points - 1) * cols.dilation;
  }
  // The most that meet the filters at a time.
  int64_t TilesInBlock() const;
  // Rough cycles for so many tiles and filters.
  double Cost(int64_t count, int64_t filters) const;

  // Describes the tiles from number `first` on.
  void Locate(int64_t first, std::span<WinogradTile> tiles) const;
  // Whether no pixel of the tile is far larger than one of its windows, given
  // the energy of each pixel of the batch.
  bool IsEven(const WinogradTile& tile, const float* energies) const;

  // Nine equal pixels may then be 48 times smaller than their neighbour.
  static constexpr float kMostEnergyRatio = 256;

  int64_t images, channels;
  TiledAxis rows, cols;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_WINOGRAD_TILES_H_
