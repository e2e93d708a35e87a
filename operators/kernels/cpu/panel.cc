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

  const Epilogue<T> epilogue = p.epilogue;
  T* const c = p.c;
  const int64_t stride = p.c_stride, cols = p.cols;
  DOPPIO_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int col = j * kLanes<T>;
    const FirstLanes<T> lanes(j + 1 < kVectors ? kLanes<T> : cols - col);
    const LaneEpilogue<T> finish(epilogue, col, lanes);
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (i < height) {
        finish.Store(sums[i][j], lanes, c, (first + i) * stride + col);
      }
    }
  }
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
