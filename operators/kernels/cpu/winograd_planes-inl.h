// Moves images and filters to Winograd's planes and back, and multiplies those.
// There is a plane for each input of a tile. The sum over the channels makes
// each a matrix product: [tiles, kDepth] by [kDepth, kWidth].

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_PLANES_INL_H_
#endif

#include <hwy/highway.h>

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

// The filters are transformed for so many channels and filters at a time.
inline constexpr int kDepth = 32, kWidth = 2 * kLanes;
// The odd cache line keeps the planes out of each other's cache sets.
inline constexpr int kFilterPlane = kDepth * kWidth + 16;
inline constexpr int kMostRows = gemm::kRegisters * 3 / 8;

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
template <int kRows>
void MultiplyRows(const float* inputs, const float* filters, int64_t depth,
                  bool adds, float* sums) {
  const Tag d;
  V tile[kRows][2];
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
    for (int e = 0; e < 2 * kRows; ++e)
      tile[e / 2][e % 2] = tile[e / 2][e % 2] + hn::Load(d, sums + e * kLanes);
  }
  DOPPIO_UNROLL
  for (int e = 0; e < 2 * kRows; ++e)
    hn::Store(tile[e / 2][e % 2], d, sums + e * kLanes);
}

template <int... kAt>
constexpr auto RowMultipliers(std::integer_sequence<int, kAt...>) {
  return std::array{&MultiplyRows<kAt + 1>...};
}
// By the number of rows, less one.
inline constexpr auto kMultiplyRows =
    RowMultipliers(std::make_integer_sequence<int, kMostRows>());

// Some channels of kWidth filters in a panel.
struct FilterBlock {
  const float* w;
  int64_t channel_step, tap_step;
  int64_t depth;
  int64_t second;  // From the first vector; 0 if there is no other.
};

// Calls transform(weights, to) for each vector of the block.
template <class Transform>
HWY_INLINE void ForFilterVectors(const FilterBlock& block, float* to,
                                 const Transform& transform) {
  const float* w = block.w;
  for (int64_t left = block.depth; left > 0; --left) {
    transform(w, to);
    transform(w + block.second, to + kLanes);
    w += block.channel_step;
    to += kWidth;
  }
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

// Where a tile's rows lie in planes that are `plane` apart. Its channels or
// filters come in groups, which are `group` apart.
struct Planes {
  float* data;
  int64_t plane, group;
};

// With kSide 0 it copies the pixels as they are.
template <int kSide>
void InputsToPlanes(const WinogradTiling& tiling, const WinogradTile tile,
                    const float* x, const Planes to) {
  const Tag d;
  const int64_t channels = tiling.channels;
  const int64_t across = tiling.cols.dilation * channels,
                down = tiling.rows.dilation * tiling.cols.in * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Lanes lanes = image::LanesOf<float>(channels - c);
    float* const first = to.data + c / kDepth * to.group + c % kDepth;
    const auto load = [&](int i, int j) HWY_ATTR {
      return tile.rows >> i & tile.cols >> j & 1
                 ? lanes.Load(
                       x + (tile.input * channels + c + i * down + j * across))
                 : hn::Zero(d);
    };
    if constexpr (kSide == 0) {
      for (int i = 0, p = 0; i < tiling.rows.points; ++i) {
        for (int j = 0; j < tiling.cols.points; ++j)
          hn::Store(load(i, j), d, first + p++ * to.plane);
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
          hn::Store(rows[0][j], d, first + j * to.plane);
      } else {
        for (int j = 0; j < kSide; ++j) {
          DOPPIO_UNROLL
          for (int i = 0; i < kSide; ++i) in[i] = rows[i][j];
          TransformInputs(in, out);
          DOPPIO_UNROLL
          for (int i = 0; i < kSide; ++i)
            hn::Store(out[i], d, first + (i * kSide + j) * to.plane);
        }
      }
    }
  }
}

// For `cols` of Y's `filters`, at the first of which Y and the epilogue begin.
// With kSide 0 the planes hold the outputs as they are.
template <int kSide>
void PlanesToOutputs(const WinogradTiling& tiling, const WinogradTile tile,
                     const Planes from, int64_t cols, int64_t filters,
                     const Epilogue<float> epilogue, float* y) {
  const int64_t across = tiling.cols.dilation * filters,
                down = tiling.rows.dilation * tiling.cols.out * filters;
  for (int64_t c = 0; c < cols; c += kLanes) {
    const Lanes lanes = image::LanesOf<float>(cols - c);
    const image::LaneEpilogue<float> finish(epilogue, c, lanes);
    const float* const first = from.data + c / kWidth * from.group + c % kWidth;
    const auto load = [&](int64_t p) HWY_ATTR {
      return hn::Load(Tag(), first + p * from.plane);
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
