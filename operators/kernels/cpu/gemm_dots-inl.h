// A product as dot products, for a B too narrow to fill the lanes.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_DOTS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_DOTS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_DOTS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_DOTS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>

#include "doppio/operators/kernels/cpu/gemm_part-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

// Leaves the sums at totals[i * kCols + j].
template <class T, int kRows, int kCols>
void DotTile(const Operands<T>& in, T* totals) {
  Vector<T> sums[kRows][kCols];
  SetZero<T>(sums);
  const T* a = in.a;
  const T* b = in.b;
  int64_t left = in.depth;
  for (; left >= kLanes<T>; left -= kLanes<T>, a += kLanes<T>, b += kLanes<T>) {
    AddLaneProducts(a, in.a_row, b, in.b_stride, AllLanes<T>(), sums);
  }
  if (kLanes<T> > 1 && left > 0) {
    AddLaneProducts(a, in.a_row, b, in.b_stride, FirstLanes<T>(left), sums);
  }
  Vector<T> flat[kRows * kCols];
  DOPPIO_UNROLL
  for (int e = 0; e < kRows * kCols; ++e) flat[e] = sums[e / kCols][e % kCols];
  SumLanes(flat, totals);
}

template <class T, int... kAt>
constexpr auto DotTiles(std::integer_sequence<int, kAt...>) {
  return std::array{
      &DotTile<T, std::min(kAt % kMostRows + 1, TileRows(kAt / kMostRows + 1)),
               kAt / kMostRows + 1>...};
}
template <class T>
constexpr auto kDotTiles = DotTiles<T>(TileIndices());

// A's rows and B's columns are contiguous.
template <class T>
void MultiplyByDots(const Product<T>& p, const T* b, int64_t b_col,
                    const Part& part) {
  constexpr int64_t kBlockBytes = 256 << 10;
  const int64_t depth = p.a.cols;
  const int64_t height = TileRows(kTileVectors);
  const int64_t block_rows =
      (part.row_end - part.row) * depth * int64_t{sizeof(T)} <= kBlockBytes
          ? part.row_end - part.row
          : CeilDiv(kBlockBytes, depth * sizeof(T) * height) * height;
  for (int64_t top = part.row; top < part.row_end; top += block_rows) {
    const int64_t bottom = std::min(top + block_rows, part.row_end);
    for (int64_t j = part.col; j < part.col_end; j += kTileVectors) {
      const int64_t cols = std::min<int64_t>(kTileVectors, part.col_end - j);
      for (int64_t i = top; i < bottom; i += height) {
        const int64_t rows = std::min(height, bottom - i);
        T totals[kRegisters + kLanes<T>];
        kDotTiles<T>[(cols - 1) * kMostRows + rows - 1](
            {p.a.data + i * p.a.row_stride, p.a.row_stride, 1, b + j * b_col,
             b_col, depth},
            totals);
        const Result<T> out = ResultAt(p, i, j);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t c = 0; c < cols; ++c) {
            T& to = out.c[r * out.c_row + c];
            T x = out.alpha * totals[r * cols + c];
            if (out.beta != 0) x += out.beta * to;
            if (out.bias) x += out.bias[c];
            if (out.row_bias) x += out.row_bias[r];
            to = out.relu && x < 0 ? 0 : x;
          }
        }
      }
    }
    ApplySlowActivation(p.activation, Block(p.c, top, part.col, bottom - top,
                                            part.col_end - part.col));
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_DOTS_INL_H_
