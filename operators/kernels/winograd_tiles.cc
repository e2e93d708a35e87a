#include "doppio/operators/kernels/winograd_tiles.h"

#include <cmath>

#include "doppio/core/shape.h"
#include "doppio/operators/kernels/winograd.h"

namespace doppio::kernels {
namespace {

// Walks over the tiles of one axis.
class AxisCursor {
 public:
  AxisCursor(const TiledAxis& axis, int64_t tile)
      : axis_(axis),
        residue_(tile % axis.dilation),
        first_((tile - residue_) * axis.outputs() + residue_) {}

  // Returns false if it has begun again.
  bool Next() {
    ++first_;
    if (++residue_ == axis_.dilation) {
      residue_ = 0;
      first_ += (axis_.outputs() - 1) * axis_.dilation;
    }
    if (first_ < axis_.out) return true;
    first_ = residue_ = 0;
    return false;
  }

  int64_t first() const { return first_; }
  unsigned Inside() const {
    unsigned bits = (1U << axis_.points) - 1;
    if (first_ >= axis_.pad &&
        axis_.Source(first_, axis_.points - 1) < axis_.in)
      return bits;
    for (int i = 0; i < axis_.points; ++i) {
      const int64_t source = axis_.Source(first_, i);
      if (source < 0 || source >= axis_.in) bits &= ~(1U << i);
    }
    return bits;
  }
  int Outputs() const {
    int64_t count = axis_.outputs();
    while (first_ + (count - 1) * axis_.dilation >= axis_.out) --count;
    return static_cast<int>(count);
  }

 private:
  const TiledAxis axis_;
  int64_t residue_, first_;
};

bool Slides(const WindowAxis& axis) { return axis.kernel > 1; }

}  // namespace

bool SuitsWinograd(const Convolution& conv) {
  // With fewer channels the transforms cost what the products save.
  constexpr int64_t kFewestChannels = 24;
  const auto& [d, h, w] = conv.window.axes;
  const auto is_simple = [](const WindowAxis& axis) {
    return axis.stride == 1 && (Slides(axis) || axis.IsPointwise());
  };
  const int64_t taps = conv.window.taps();
  return conv.groups == 1 &&
         std::min(conv.filters, conv.window.channels) >= kFewestChannels &&
         std::ranges::all_of(conv.window.axes, is_simple) &&
         (std::ranges::count_if(conv.window.axes, Slides) == 1
              ? taps <= 7
              : taps == 9 && h.kernel == 3 && w.kernel == 3);
}

bool WinogradPays(const Convolution& conv) {
  if (conv.positions() == 0) return false;
  const WinogradTiling tiling(conv);
  return tiling.Cost(tiling.tiles(), conv.filters) < conv.multiply_adds() / 28;
}

WinogradTiling::WinogradTiling(const Convolution& conv)
    : images(conv.window.batch), channels(conv.window.channels) {
  const auto& axes = conv.window.axes;
  auto axis = std::ranges::find_if(axes, Slides);
  for (auto outer = axes.begin(); outer != axis; ++outer) images *= outer->in;
  if (axis->kernel < conv.window.taps()) {
    rows = {axes[1], 6};
    cols = {axes[2], 6};
    return;
  }
  // The axes after it lie between the taps, as a dilation's gaps do.
  cols = {*axis, 8};
  while (++axis != axes.end()) {
    for (int64_t* length : {&cols.in, &cols.out, &cols.dilation, &cols.pad})
      *length *= axis->in;
  }
}

int64_t WinogradTiling::TilesInBlock() const {
  // Each block transforms the filters again, which is worth avoiding even where
  // its own transforms then leave the L2 cache.
  constexpr int64_t kMostFloats = 1 << 20;
  const int64_t best = planes() > 8 && channels < 128 ? 48 : 96;
  return std::clamp<int64_t>(kMostFloats / (planes() * channels), 24, best);
}

double WinogradTiling::Cost(int64_t count, int64_t filters) const {
  // Fitted to a core whose peak is 32 multiply-adds in a cycle.
  const double padded = RoundUp(filters, 16), weights = channels * padded;
  const double products = count * weights / 29,
               transforms = 0.35 * count * (channels + padded),
               of_filters = 0.3 * CeilDiv(count, TilesInBlock()) * weights;
  return planes() * (products + transforms + of_filters) + 80.0 * count;
}

void WinogradTiling::Locate(int64_t first,
                            std::span<WinogradTile> tiles) const {
  const int64_t line = first / cols.tiles();
  int64_t image = line / rows.tiles();
  AxisCursor down(rows, line % rows.tiles()),
      across(cols, first % cols.tiles());
  for (WinogradTile& tile : tiles) {
    tile = {(image * rows.in + down.first() - rows.pad) * cols.in +
                across.first() - cols.pad,
            (image * rows.out + down.first()) * cols.out + across.first(),
            down.Inside(),
            across.Inside(),
            down.Outputs(),
            across.Outputs()};
    if (!across.Next() && !down.Next()) ++image;
  }
}

bool WinogradTiling::IsEven(const WinogradTile& tile,
                            const float* energies) const {
  float sums[8][8] = {}, largest = 0;
  for (int i = 0; i < rows.points; ++i) {
    if (!(tile.rows >> i & 1)) continue;
    const int64_t first = tile.input + i * rows.dilation * cols.in;
    float line[8] = {};
    for (int j = 0; j < cols.points; ++j) {
      if (tile.cols >> j & 1) line[j] = energies[first + j * cols.dilation];
      if (!std::isfinite(line[j])) return false;
      largest = std::max(largest, line[j]);
    }
    for (int j = 0; j < tile.width; ++j) {
      for (int t = 0; t < cols.kernel; ++t) sums[i][j] += line[j + t];
    }
  }
  for (int i = 0; i < tile.height; ++i) {
    for (int j = 0; j < tile.width; ++j) {
      float own = 0;
      for (int t = 0; t < rows.kernel; ++t) own += sums[i + t][j];
      if (largest > kMostEnergyRatio * own) return false;
    }
  }
  return true;
}

}  // namespace doppio::kernels
