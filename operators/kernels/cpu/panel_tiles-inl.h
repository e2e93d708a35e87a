// The register tiles of a PanelProduct.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_PANEL_TILES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_PANEL_TILES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_PANEL_TILES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_PANEL_TILES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"
#include "doppio/operators/kernels/panel.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {

inline constexpr int64_t kCacheLine = 64;

// Memory to prefetch, a little with each step of a tile.
struct Ahead {
  const char* next;
  int64_t step;
};

// Each part of the epilogue is tested once for the whole tile. Its first
// `height` rows exist, and begin `at` so many elements into C.
template <class T, int kRows, int kVectors>
HWY_INLINE void StoreTile(const PanelProduct<T>& p, int64_t at, int64_t height,
                          Vector<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  const Epilogue<T>& epilogue = p.epilogue;
  const int64_t stride = p.c_stride;
  const FirstLanes<T> last(p.cols - (kVectors - 1) * kLanes<T>);
  if (epilogue.scale || epilogue.bias) {
    DOPPIO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const LaneEpilogue<T> channels(
          epilogue, j * kLanes<T>,
          j + 1 < kVectors ? FirstLanes<T>(kLanes<T>) : last);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i][j] = channels.Affine(sums[i][j]);
    }
  }
  if (epilogue.residual) {
    const T* row = epilogue.residual + at;
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DOPPIO_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const T* const from = row + j * kLanes<T>;
        sums[i][j] = hn::Add(sums[i][j], j + 1 < kVectors ? hn::LoadU(d, from)
                                                          : last.Load(from));
      }
      if (i + 1 < height) row += stride;
    }
  }
  if (epilogue.activation == Activation::kRelu) {
    DOPPIO_UNROLL
    for (int e = 0; e < kRows * kVectors; ++e) {
      Vector<T>& sum = sums[e / kVectors][e % kVectors];
      sum = vmath::Relu(d, sum);
    }
  }
  T* row = p.c + at;
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i, row += stride) {
    DOPPIO_UNROLL
    for (int j = 0; j + 1 < kVectors; ++j)
      hn::StoreU(sums[i][j], d, row + j * kLanes<T>);
    last.Store(sums[i][kVectors - 1], row + (kVectors - 1) * kLanes<T>);
    if (i + 1 == height) break;
  }
}

// sums += A B, where the steps come in runs of kRun adjacent elements.
template <int kRun, class T, int kRows, int kVectors>
HWY_INLINE void AddSteps(const T* const (&a)[kRows],
                         std::span<const int64_t> steps, const T* b,
                         int64_t stride, Ahead ahead,
                         Vector<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  if constexpr (kRun > 1) {
    stride = kVectors * kLanes<T>;
    ahead.step = std::min(ahead.step * kRun, kCacheLine);
  }
  const int64_t* const end = steps.data() + steps.size();
  for (const int64_t* next = steps.data(); next != end; next += kRun) {
    __builtin_prefetch(ahead.next, 0, 2);
    ahead.next += ahead.step;
    const int64_t step = *next;
    DOPPIO_UNROLL
    for (int k = 0; k < kRun; ++k, b += stride) {
      Vector<T> row[kVectors];
      DOPPIO_UNROLL
      for (int j = 0; j < kVectors; ++j)
        row[j] = hn::LoadU(d, b + j * kLanes<T>);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector<T> factor = hn::Set(d, a[i][step + k]);
        DOPPIO_UNROLL
        for (int j = 0; j < kVectors; ++j)
          sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
      }
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// A tile of one vector would load an element for each multiply-add. This loads
// two at once, and keeps the sums of the even and the odd steps side by side.
template <int kRows>
HWY_INLINE void SumStepsInPairs(const float* const (&a)[kRows],
                                std::span<const int64_t> steps, const float* b,
                                Ahead ahead, Vector<float> (&sums)[kRows][1]) {
  constexpr int kRun = 4;
  const Tag<float> d;
  Vector<float> halves[kRows][2];
  gemm::SetZero<float>(halves);
  ahead.step = std::min(ahead.step * kRun, kCacheLine);
  const int64_t* const end = steps.data() + steps.size();
  for (const int64_t* next = steps.data(); next != end; next += kRun) {
    __builtin_prefetch(ahead.next, 0, 2);
    ahead.next += ahead.step;
    const int64_t step = *next;
    DOPPIO_UNROLL
    for (int k = 0; k < kRun; k += 2, b += 2 * kLanes<float>) {
      const Vector<float> even = gemm::LoadOnce(gemm::AllLanes<float>(), b),
                          odd = gemm::LoadOnce(gemm::AllLanes<float>(),
                                               b + kLanes<float>);
      const Vector<float> low = hn::InterleaveLower(d, even, odd),
                          high = hn::InterleaveUpper(d, even, odd);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        double both;
        std::memcpy(&both, &a[i][step + k], sizeof(both));
        const Vector<float> pair = hn::BitCast(d, hn::Set(Tag<double>(), both));
        halves[i][0] = hn::MulAdd(pair, low, halves[i][0]);
        halves[i][1] = hn::MulAdd(pair, high, halves[i][1]);
      }
    }
  }
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const auto first = hn::InterleaveLower(d, halves[i][0], halves[i][1]),
               second = hn::InterleaveUpper(d, halves[i][0], halves[i][1]);
    sums[i][0] = hn::Add(hn::InterleaveLower(d, first, second),
                         hn::InterleaveUpper(d, first, second));
  }
}
#endif

// The rows [first, first + height) of the product. A tile that is lower than
// kRows repeats its last row.
template <class T, int kRows, int kVectors>
HWY_NOINLINE void Tile(const PanelProduct<T>& p, int64_t stride, int64_t first,
                       int64_t height, Ahead ahead) {
  constexpr int kWidth = kVectors * kLanes<T>;
  const int64_t* const rows = p.rows.data() + first;
  const int64_t at = first * p.c_stride;
  const T* a[kRows];
  const T* c = p.c + at;
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i, c += p.c_stride) {
    a[i] = p.a + rows[std::min<int64_t>(i, height - 1)];
    DOPPIO_UNROLL
    for (int j = 0; j < kWidth; j += kCacheLine / sizeof(T))
      __builtin_prefetch(c + j, 1, 3);
  }
  Vector<T> sums[kRows][kVectors];
  gemm::SetZero<T>(sums);
  // A narrow tile has no loads to spare for a table and a prefetch at each
  // step.
  constexpr bool kHasRuns =
      std::is_same_v<T, float> && kLanes<T> > 1 && kVectors <= 2 && kRows > 4;
  if (kHasRuns && stride == kWidth && p.run % 4 == 0) {
    if constexpr (kHasRuns && kVectors == 1) {
      SumStepsInPairs(a, p.steps, p.panel, ahead, sums);
    } else {
      AddSteps<4>(a, p.steps, p.panel, stride, ahead, sums);
    }
  } else if (kHasRuns && stride == kWidth && p.run % 3 == 0) {
    AddSteps<3>(a, p.steps, p.panel, stride, ahead, sums);
  } else {
    AddSteps<1>(a, p.steps, p.panel, stride, ahead, sums);
  }
  StoreTile(p, at, height, sums);
}

template <class T, int kVectors = gemm::kTileVectors>
void MultiplyTiles(const PanelProduct<T>& p, int64_t stride) {
  if constexpr (kVectors > 1) {
    if (p.cols <= (kVectors - 1) * kLanes<T>) {
      return MultiplyTiles<T, kVectors - 1>(p, stride);
    }
  }
  const int64_t rows = std::ssize(p.rows), depth = std::ssize(p.steps);
  if (rows == 0) return;
  // Tiles of two heights cover all but the shortest panels without waste.
  constexpr int kRows = gemm::TileRows(kVectors);
  const int64_t tiles = gemm::CeilDiv(rows, kRows);
  // The tiles fetch one range and then the other, at an even pace.
  std::span<const char> wanted[2];
  for (int i = 0; i < 2; ++i) {
    wanted[i] = {reinterpret_cast<const char*>(p.ahead[i].data()),
                 p.ahead[i].size_bytes()};
  }
  const int64_t pace =
      std::min(kCacheLine, gemm::CeilDiv(wanted[0].size() + wanted[1].size(),
                                         std::max<int64_t>(tiles * depth, 1)));
  const auto next_ahead = [&]() -> Ahead {
    std::span<const char>& left = wanted[wanted[0].empty()];
    if (left.empty()) return {reinterpret_cast<const char*>(p.panel), 0};
    const char* const next = left.data();
    left = left.subspan(std::min<size_t>(pace * depth, left.size()));
    return {next, pace};
  };
  // Streaming models have only a few positions.
  if constexpr (std::is_same_v<T, float> && kLanes<T> > 1) {
    if (rows <= 2)
      return Tile<T, 2, kVectors>(p, stride, 0, rows, next_ahead());
    if (rows <= 4)
      return Tile<T, 4, kVectors>(p, stride, 0, rows, next_ahead());
  }
  for (int64_t first = 0, left = tiles; left > 0; --left) {
    const bool high = rows - first > left * (kRows - 1);
    const int64_t height = std::min<int64_t>(kRows - !high, rows - first);
    if (high) {
      Tile<T, kRows, kVectors>(p, stride, first, height, next_ahead());
    } else {
      Tile<T, kRows - 1, kVectors>(p, stride, first, height, next_ahead());
    }
    first += height;
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_PANEL_TILES_INL_H_
