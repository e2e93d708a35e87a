// Moves images and filters to Winograd's planes and back, and multiplies those.
// There is a plane for each input of a tile. The sum over the channels makes
// each a matrix product: [tiles, kDepth] by [kDepth, a panel's stride].

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"
#include "doppio/operators/kernels/cpu/winograd_transforms-inl.h"
#include "doppio/operators/kernels/winograd_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::winograd {

using Lanes = gemm::FirstLanes<float>;
using Tag = gemm::Tag<float>;
inline constexpr int kLanes = gemm::kLanes<float>;

// A panel is transformed for so many channels at a time.
inline constexpr int kDepth = 32;
// The odd cache line keeps the planes out of each other's cache sets.
inline constexpr int kFilterPlane = kDepth * gemm::kTileVectors * kLanes + 16;

// The rows of a plane lie at fixed distances, so they need no registers for
// their addresses, and a narrow product can be higher than Gemm's.
inline constexpr int kMostRows = 12;
constexpr int RowsAtOnce(int64_t vectors) {
  return std::min<int64_t>(gemm::kRegisters * 3 / 4 / vectors, kMostRows);
}

// Brings equally spaced ranges into the L2 cache, a few lines at a time.
class Prefetcher {
 public:
  static constexpr int64_t kLine = 64 / sizeof(float);

  Prefetcher() = default;
  // All of them take so many calls of Fetch, if the memory can keep up.
  Prefetcher(const float* first, int64_t size, int64_t step, int64_t ranges,
             int64_t calls)
      : base_(first),
        size_(size),
        step_(step),
        ranges_(size > 0 ? ranges : 0),
        lines_(std::min<int64_t>(CeilDiv(size * ranges, kLine * calls), 12)) {}

  HWY_INLINE void Fetch() {
    if (ranges_ == 0) return;
    const int64_t end = std::min(at_ + lines_ * kLine, size_);
    for (; at_ < end; at_ += kLine) __builtin_prefetch(base_ + at_, 0, 2);
    if (at_ < size_ || --ranges_ == 0) return;
    base_ += step_;
    at_ = 0;
  }

 private:
  const float* base_ = nullptr;
  int64_t at_ = 0, size_ = 0, step_ = 0, ranges_ = 0, lines_ = 0;
};

// sums = inputs filters, or with `adds` += that.
template <int kRows, int kVectors>
void MultiplyRows(const float* inputs, const float* filters, int64_t depth,
                  bool adds, float* sums) {
  const Tag d;
  constexpr int kWidth = kVectors * kLanes;
  V tile[kRows][kVectors];
  gemm::SetZero<float>(tile);
  // The next tiles lie right behind these.
  const float *ahead = inputs + kRows * kDepth, *place = sums;
  for (const float* const end = inputs + depth; inputs != end; ++inputs,
                          filters += kWidth, ahead += kRows,
                          place += kRows * kWidth / kDepth) {
    __builtin_prefetch(ahead);
    __builtin_prefetch(place, 1);
    gemm::AddOuterProduct(inputs, kDepth, filters, gemm::AllLanes<float>(),
                          tile);
  }
  if (adds) {
    DOPPIO_UNROLL
    for (int e = 0; e < kVectors * kRows; ++e)
      tile[e / kVectors][e % kVectors] =
          tile[e / kVectors][e % kVectors] + hn::Load(d, sums + e * kLanes);
  }
  DOPPIO_UNROLL
  for (int e = 0; e < kVectors * kRows; ++e)
    hn::Store(tile[e / kVectors][e % kVectors], d, sums + e * kLanes);
}

template <int... kAt>
constexpr auto RowMultipliers(std::integer_sequence<int, kAt...>) {
  return std::array{&MultiplyRows<std::min(kAt % kMostRows + 1,
                                           RowsAtOnce(kAt / kMostRows + 1)),
                                  kAt / kMostRows + 1>...};
}
// Each is at [(vectors - 1) * kMostRows + rows - 1].
inline constexpr auto kMultiplyRows = RowMultipliers(
    std::make_integer_sequence<int, gemm::kTileVectors * kMostRows>());

// Some channels of a panel.
struct FilterBlock {
  const float* w;
  int64_t depth, stride, tap_step;
};

// Calls transform(weights, to) for each vector of the block's first tap.
template <class Transform>
HWY_INLINE void ForFilterVectors(const FilterBlock& block, float* to,
                                 const Transform& transform) {
  for (int64_t i = 0; i < block.depth * block.stride; i += kLanes)
    transform(block.w + i, to + i);
}

template <int kCount>
HWY_INLINE void StoreFilterPlanes(const V (&v)[kCount], float* to) {
  DOPPIO_UNROLL
  for (int i = 0; i < kCount; ++i)
    hn::Store(v[i], Tag(), to + i * kFilterPlane);
}

// Writes the planes of 3 by 3 filters.
inline void TransformSquareFilters(const FilterBlock block, int64_t /*count*/,
                                   float* to) {
  const int64_t step = block.tap_step;
  ForFilterVectors(block, to, [&](const float* w, float* planes) HWY_ATTR {
    V columns[3][6], out[6];
    DOPPIO_UNROLL
    for (int j = 0; j < 3; ++j, w += step) {
      TransformTaps({hn::LoadU(Tag(), w), hn::LoadU(Tag(), w + 3 * step),
                     hn::LoadU(Tag(), w + 6 * step)},
                    columns[j]);
    }
    DOPPIO_UNROLL
    for (int i = 0; i < 6; ++i) {
      TransformTaps({columns[0][i], columns[1][i], columns[2][i]}, out);
      StoreFilterPlanes(out, planes + 6 * i * kFilterPlane);
    }
  });
}

// Writes all planes of filters with kTaps taps along one axis, or one fewer.
template <int kTaps>
void TransformLineFilters(const FilterBlock block, int64_t count, float* to) {
  const Tag d;
  ForFilterVectors(block, to, [&](const float* w, float* planes) HWY_ATTR {
    V taps[kTaps], out[8];
    DOPPIO_UNROLL
    for (int t = 0; t < kTaps - 1; ++t)
      taps[t] = hn::LoadU(d, w + t * block.tap_step);
    const V last = hn::LoadU(d, w + (count - 1) * block.tap_step);
    taps[kTaps - 1] = count == kTaps ? last : hn::Zero(d);
    TransformTaps(taps, last, out);
    StoreFilterPlanes(out, planes);
  });
}

// The planes lie `plane` apart, and all those of kDepth channels come before
// the next. With kSide 0 it copies the pixels as they are.
template <int kSide>
void InputsToPlanes(const WinogradTiling& tiling, const WinogradTile tile,
                    const float* x, float* to, int64_t plane) {
  const Tag d;
  const int64_t channels = tiling.channels;
  const int64_t across = tiling.cols.dilation * channels,
                down = tiling.rows.dilation * tiling.cols.in * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Lanes lanes = image::LanesOf<float>(channels - c);
    float* const first = to + c / kDepth * tiling.planes() * plane + c % kDepth;
    const auto load = [&](int i, int j) HWY_ATTR {
      return tile.rows >> i & tile.cols >> j & 1
                 ? lanes.Load(
                       x + (tile.input * channels + c + i * down + j * across))
                 : hn::Zero(d);
    };
    if constexpr (kSide == 0) {
      for (int i = 0, p = 0; i < tiling.rows.points; ++i) {
        for (int j = 0; j < tiling.cols.points; ++j)
          hn::Store(load(i, j), d, first + p++ * plane);
      }
    } else {
      constexpr int kRows = kSide == 6 ? 6 : 1;
      V rows[kRows][kSide], in[kSide], out[kSide];
      for (int i = 0; i < kRows; ++i) {
        DOPPIO_UNROLL
        for (int j = 0; j < kSide; ++j) in[j] = load(i, j);
        TransformInputs(in, rows[i]);
      }
      if constexpr (kRows == 1) {
        DOPPIO_UNROLL
        for (int j = 0; j < kSide; ++j)
          hn::Store(rows[0][j], d, first + j * plane);
      } else {
        for (int j = 0; j < kSide; ++j) {
          DOPPIO_UNROLL
          for (int i = 0; i < kSide; ++i) in[i] = rows[i][j];
          TransformInputs(in, out);
          DOPPIO_UNROLL
          for (int i = 0; i < kSide; ++i)
            hn::Store(out[i], d, first + (i * kSide + j) * plane);
        }
      }
    }
  }
}

// For `cols` of Y's `filters`, at the first of which Y and the epilogue begin.
// With kSide 0 the planes hold the outputs as they are.
template <int kSide>
void PlanesToOutputs(const WinogradTiling& tiling, const WinogradTile tile,
                     const float* from, int64_t plane, int64_t cols,
                     int64_t filters, const Epilogue<float> epilogue,
                     float* y) {
  const int64_t across = tiling.cols.dilation * filters,
                down = tiling.rows.dilation * tiling.cols.out * filters;
  for (int64_t c = 0; c < cols; c += kLanes) {
    const Lanes lanes = image::LanesOf<float>(cols - c);
    const image::LaneEpilogue<float> finish(epilogue, c, lanes);
    const float* const first = from + c;
    const auto load = [&](int64_t p) HWY_ATTR {
      return hn::Load(Tag(), first + p * plane);
    };
    const auto store = [&](int i, int j, V v) HWY_ATTR {
      finish.Store(v, lanes, y,
                   tile.output * filters + c + i * down + j * across);
    };
    if constexpr (kSide == 0) {
      for (int i = 0; i < tile.height; ++i) {
        for (int j = 0; j < tile.width; ++j)
          store(i, j, load(i * tiling.cols.points + j));
      }
    } else if constexpr (kSide == 8) {
      V in[kSide];
      DOPPIO_UNROLL
      for (int j = 0; j < kSide; ++j) in[j] = load(j);
      TransformSums(in, tiling.cols.outputs(), tile.width,
                    [&](int j, V v) HWY_ATTR { store(0, j, v); });
    } else {
      V rows[kSide][4], in[kSide], out[4];
      for (int i = 0; i < kSide; ++i) {
        DOPPIO_UNROLL
        for (int j = 0; j < kSide; ++j) in[j] = load(i * kSide + j);
        TransformSums(in, rows[i]);
      }
      for (int j = 0; j < tile.width; ++j) {
        DOPPIO_UNROLL
        for (int i = 0; i < kSide; ++i) in[i] = rows[i][j];
        TransformSums(in, out);
        DOPPIO_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (i >= tile.height) break;
          store(i, j, out[i]);
        }
      }
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
