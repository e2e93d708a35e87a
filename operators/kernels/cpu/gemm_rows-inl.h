// A few rows against packed weights, which takes as long as reading those.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_ROWS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_ROWS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_ROWS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_ROWS_INL_H_
#endif

#include <hwy/highway.h>

#include "doppio/core/sys/per_thread.h"
#include "doppio/operators/kernels/cpu/gemm_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

inline constexpr int kMostStreamedRows = 4;

// One whole panel, whose elements are widened in registers. A core reads memory
// a quarter faster in several places at once than in one, since its prefetcher
// runs only so far ahead of each. So the depth is cut into stretches, which
// take turns.
template <class Stored, int kRows>
void StreamPanel(const Product<float>& p, int64_t row, int64_t col) {
  constexpr int64_t kWidth = kTileVectors * kLanes<float>;
  constexpr int kSets = kRows == 1 ? 2 : 1;
  const Tag<float> d;
  const int64_t depth = p.a.cols, a_row = p.a.row_stride;
  const float* const a = &p.a(row, 0);
  const auto* const b = reinterpret_cast<const Stored*>(PackedAt(p, 0, col));
  Vector<float> sums[kSets][kRows][kTileVectors];
  DOPPIO_UNROLL
  for (int s = 0; s < kSets; ++s) SetZero<float>(sums[s]);
  const auto step = [&](int64_t k, int set) HWY_ATTR {
    DOPPIO_UNROLL
    for (int j = 0; j < kTileVectors; ++j) {
      const Vector<float> w = LoadWidened(b + k * kWidth + j * kLanes<float>);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        Vector<float>& sum = sums[set][i][j];
        sum = hn::MulAdd(hn::Set(d, a[i * a_row + k]), w, sum);
      }
    }
  };
  // A stretch is at least a page.
  const int64_t stretches =
      std::clamp<int64_t>(depth * kWidth * sizeof(Stored) / 4096, 1, 8);
  const int64_t length = depth / (2 * stretches) * 2, even = length * stretches;
  constexpr int64_t kAhead = 512 / (kWidth * sizeof(Stored));
  for (int64_t first = 0; first < length; first += 2) {
    // From its end, each goes on to its place in the next panel.
    const Stored* const ahead =
        b +
        (first + kAhead < length ? kAhead : kAhead + depth - length) * kWidth;
    for (int64_t k = first; k < even; k += length) {
      DOPPIO_UNROLL
      for (int64_t e = 0; e < 2 * kWidth; e += kLineElements<Stored>)
        __builtin_prefetch(ahead + k * kWidth + e);
      step(k, 0);
      step(k + 1, kSets - 1);
    }
  }
  for (int64_t k = even; k < depth; ++k) step(k, 0);
  DOPPIO_UNROLL
  for (int j = 0; kSets > 1 && j < kTileVectors; ++j)
    sums[0][0][j] = hn::Add(sums[0][0][j], sums[kSets - 1][0][j]);
  StoreTile(sums[0], FirstLanes<float>(kLanes<float>), ResultAt(p, row, col));
}

template <class T>
using PanelStream = void (*)(const Product<T>&, int64_t row, int64_t col);

template <class Stored>
PanelStream<float> StreamOf(int64_t rows) {
  return rows == 1   ? StreamPanel<Stored, 1>
         : rows == 2 ? StreamPanel<Stored, 2>
         : rows == 3 ? StreamPanel<Stored, 3>
                     : StreamPanel<Stored, 4>;
}

// Null if there is none.
template <class T>
PanelStream<T> StreamFor([[maybe_unused]] DType stored,
                         [[maybe_unused]] int64_t rows) {
  if constexpr (std::is_same_v<T, float> && HWY_TARGET != HWY_SCALAR) {
    if (rows > kMostStreamedRows) return nullptr;
    return stored == DType::kFloat32    ? StreamOf<float>(rows)
           : stored == DType::kFloat16  ? StreamOf<hwy::float16_t>(rows)
           : stored == DType::kBFloat16 ? StreamOf<hwy::bfloat16_t>(rows)
                                        : StreamOf<int8_t>(rows);
  }
  return nullptr;
}

// A's rows are contiguous. If a thread had these weights last time too, it goes
// through the panels the other way, and so begins with those that are still in
// its cache.
template <class T>
void MultiplyFewRows(const Product<T>& p, const Part& part) {
  const int64_t depth = p.a.cols, width = PanelWidth<T>(p.b.cols);
  const int64_t rows = part.row_end - part.row;
  const int64_t count = CeilDiv(part.col_end - part.col, width);
  const PanelStream<T> stream = StreamFor<T>(p.packed_type, rows);
  static constinit PerThread<const T*> last_weights;
  const bool backwards =
      count > 1 && last_weights.Exchange(p.packed_b) == p.packed_b;
  if (backwards) last_weights.Exchange(nullptr);
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t j = part.col + (backwards ? count - 1 - turn : turn) * width;
    const int64_t cols = std::min(width, part.col_end - j);
    if (stream && cols == kTileVectors * kLanes<T>) {
      stream(p, part.row, j);
    } else if (IsNarrow(p.packed_type)) {
      MultiplyByPanels(p, {part.row, part.row_end, j, j + cols});
      continue;
    } else {
      const int64_t stride = RoundUp(cols, kLanes<T>);
      const T* const panel = p.packed_b + j * depth;
      const int64_t next = (backwards ? -width : width) * depth;
      Tile<T> tile{{&p.a(part.row, 0), p.a.row_stride, 1, panel, stride, depth},
                   ResultAt(p, part.row, j),
                   0,
                   true,
                   turn + 1 < count ? panel + next : nullptr,
                   stride * int64_t{sizeof(T)}};
      MultiplyPanel(tile, rows, cols);
    }
    ApplySlowActivation(p.activation, Block(p.c, part.row, j, rows, cols));
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_ROWS_INL_H_
