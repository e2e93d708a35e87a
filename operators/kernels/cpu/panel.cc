#include "doppio/operators/kernels/panel.h"

#include <algorithm>

#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/panel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

constexpr int64_t kCacheLine = 64;

// Memory to prefetch, a little with each step of a tile.
struct Ahead {
  const char* next;
  int64_t step;
};

// Each part of the epilogue is tested once for the whole tile. All loads come
// before the stores, so a repeated row is written twice with the same values.
template <class T, int kRows, int kVectors>
HWY_INLINE void StoreTile(const PanelProduct<T>& p, int64_t first,
                          int64_t height, Vector<T> (&sums)[kRows][kVectors]) {
  constexpr int kSize = kRows * kVectors;
  const Tag<T> d;
  const Epilogue<T> epilogue = p.epilogue;
  const FirstLanes<T> last(p.cols - (kVectors - 1) * kLanes<T>);
  int64_t rows[kRows];
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    rows[i] = (first + std::min<int64_t>(i, height - 1)) * p.c_stride;
  }
  DOPPIO_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    if (!epilogue.scale && !epilogue.bias) break;
    const LaneEpilogue<T> channels(
        epilogue, j * kLanes<T>,
        j + 1 < kVectors ? FirstLanes<T>(kLanes<T>) : last);
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i][j] = channels.Affine(sums[i][j]);
  }
  if (epilogue.residual) {
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      const int i = e / kVectors, j = e % kVectors;
      const T* from = epilogue.residual + rows[i] + j * kLanes<T>;
      sums[i][j] = hn::Add(
          sums[i][j], j + 1 < kVectors ? hn::LoadU(d, from) : last.Load(from));
    }
  }
  if (epilogue.activation == Activation::kRelu) {
    DOPPIO_UNROLL
    for (int e = 0; e < kSize; ++e) {
      Vector<T>& sum = sums[e / kVectors][e % kVectors];
      sum = vmath::Relu(d, sum);
    }
  }
  T* const c = p.c;
  DOPPIO_UNROLL
  for (int e = 0; e < kSize; ++e) {
    const int i = e / kVectors, j = e % kVectors;
    T* to = c + rows[i] + j * kLanes<T>;
    j + 1 < kVectors ? hn::StoreU(sums[i][j], d, to)
                     : last.Store(sums[i][j], to);
  }
}

// The rows [first, first + height) of the product. A tile that is lower than
// kRows repeats its last row.
template <class T, int kRows, int kVectors>
HWY_NOINLINE void Tile(const PanelProduct<T>& p, int64_t first, int64_t height,
                       Ahead ahead) {
  constexpr int kWidth = kVectors * kLanes<T>;
  const Tag<T> d;
  const T* a[kRows];
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int64_t row = first + std::min<int64_t>(i, height - 1);
    a[i] = p.a + p.rows[row];
    DOPPIO_UNROLL
    for (int j = 0; j < kWidth; j += kCacheLine / sizeof(T)) {
      __builtin_prefetch(p.c + row * p.c_stride + j, 1, 2);
    }
  }
  Vector<T> sums[kRows][kVectors];
  gemm::SetZero<T>(sums);
  const T* b = p.panel;
#pragma GCC unroll 2
  for (const int64_t step : p.steps) {
    __builtin_prefetch(ahead.next, 0, 2);
    ahead.next += ahead.step;
    Vector<T> row[kVectors];
    DOPPIO_UNROLL
    for (int j = 0; j < kVectors; ++j) row[j] = hn::LoadU(d, b + j * kLanes<T>);
    b += kWidth;
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vector<T> factor = hn::Set(d, a[i][step]);
      DOPPIO_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
      }
    }
  }

  StoreTile(p, first, height, sums);
}

template <class T, int kVectors = gemm::kTileVectors>
void Multiply(const PanelProduct<T>& p) {
  if constexpr (kVectors > 1) {
    if (p.cols <= (kVectors - 1) * kLanes<T>) {
      return Multiply<T, kVectors - 1>(p);
    }
  }
  // Tiles of two heights cover all but the shortest panels without waste.
  constexpr int kRows = gemm::TileRows(kVectors);
  const int64_t rows = std::ssize(p.rows), depth = std::ssize(p.steps);
  const int64_t tiles = gemm::CeilDiv(rows, kRows);
  Ahead ahead = {reinterpret_cast<const char*>(p.panel), 0};
  if (!p.ahead.empty() && depth > 0) {
    ahead = {reinterpret_cast<const char*>(p.ahead.data()),
             std::min(kCacheLine,
                      gemm::CeilDiv(p.ahead.size_bytes(), tiles * depth))};
  }
  for (int64_t first = 0, left = tiles; left > 0; --left) {
    const bool high = rows - first > left * (kRows - 1);
    const int64_t height = std::min<int64_t>(kRows - !high, rows - first);
    high ? Tile<T, kRows, kVectors>(p, first, height, ahead)
         : Tile<T, kRows - 1, kVectors>(p, first, height, ahead);
    first += height;
    ahead.next += ahead.step * depth;
  }
  Saturate<T>(p.epilogue.activation, {p.c, rows, p.cols, p.c_stride});
}

template <class T>
void PackPanel(const Matrix<const T>& b, T* panel) {
  gemm::PackRows<T>(b, panel, gemm::RoundUp(b.cols, kLanes<T>));
}

template <class T>
PanelKernels<T> Kernels() {
  return {kLanes<T>, gemm::kTileVectors * kLanes<T>, PackPanel<T>, Multiply<T>};
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
PanelKernels<T> PanelKernels<T>::For(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, image::Kernels<T>)();
}

template struct PanelKernels<float>;
template struct PanelKernels<double>;

}  // namespace doppio::kernels
#endif
