// Weights of a narrow type. A few rows against them take as long as reading
// them, so they are widened in registers as they stream past.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_NARROW_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_NARROW_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_NARROW_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_NARROW_INL_H_
#endif

#include <hwy/highway.h>

#include <atomic>

#include "doppio/operators/kernels/cpu/gemm_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

inline constexpr int kMostStreamedRows = 4;

// One whole panel. The hardware's prefetcher stops at each page, and so does
// not run far enough ahead alone.
template <class Stored, int kRows>
void StreamPanel(const Product<float>& p, int64_t row, int64_t col) {
  constexpr int64_t kWidth = kTileVectors * kLanes<float>, kAhead = 2048;
  constexpr int kSteps = 2, kSets = kRows == 1 ? kSteps : 1;
  const Tag<float> d;
  const int64_t depth = p.a.cols, a_row = p.a.row_stride;
  const float* a = &p.a(row, 0);
  const Stored* b = reinterpret_cast<const Stored*>(p.packed_b) + col * depth;
  Vector<float> sums[kSets][kRows][kTileVectors];
  DOPPIO_UNROLL
  for (int s = 0; s < kSets; ++s) SetZero<float>(sums[s]);
  const auto step = [&](int set) HWY_ATTR {
    DOPPIO_UNROLL
    for (int j = 0; j < kTileVectors; ++j) {
      const Vector<float> w = LoadWidened(b + j * kLanes<float>);
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        Vector<float>& sum = sums[set][i][j];
        sum = hn::MulAdd(hn::Set(d, a[i * a_row]), w, sum);
      }
    }
    ++a;
    b += kWidth;
  };
  for (int64_t left = depth; left >= kSteps; left -= kSteps) {
    DOPPIO_UNROLL
    for (size_t at = 0; at < kSteps * kWidth * sizeof(Stored); at += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(b) + kAhead + at, 0, 2);
    step(0);
    step(kSets - 1);
  }
  if (depth % kSteps != 0) step(0);
  DOPPIO_UNROLL
  for (int j = 0; kSets > 1 && j < kTileVectors; ++j)
    sums[0][0][j] = hn::Add(sums[0][0][j], sums[kSets - 1][0][j]);
  StoreTile(sums[0], FirstLanes<float>(kLanes<float>), ResultAt(p, row, col));
}

template <class Stored>
void StreamPanels(const Product<float>& p, const Part& part) {
  constexpr std::array kTiles = {StreamPanel<Stored, 1>, StreamPanel<Stored, 2>,
                                 StreamPanel<Stored, 3>,
                                 StreamPanel<Stored, 4>};
  const int64_t rows = part.row_end - part.row;
  for (int64_t j = part.col; j < part.col_end;
       j += kTileVectors * kLanes<float>)
    kTiles[rows - 1](p, part.row, j);
  ApplySlowActivation(p.activation, Block(p.c, part.row, part.col, rows,
                                          part.col_end - part.col));
}

// For at most kMostStreamedRows rows, which are contiguous.
template <class T>
void MultiplyStreaming(const Product<T>& p, Part part) {
  constexpr int64_t kWidth = kTileVectors * kLanes<T>;
  if constexpr (std::is_same_v<T, float> && HWY_TARGET != HWY_SCALAR) {
    if (PanelWidth<T>(p.b.cols) == kWidth) {
      Part whole = part;
      whole.col_end = part.col += (part.col_end - part.col) / kWidth * kWidth;
      (p.packed_type == DType::kFloat16    ? StreamPanels<hwy::float16_t>
       : p.packed_type == DType::kBFloat16 ? StreamPanels<hwy::bfloat16_t>
                                           : StreamPanels<int8_t>)(p, whole);
    }
  }
  if (part.col < part.col_end) MultiplyByPanels(p, part);
}

// Whether every element keeps all its bits as a Stored.
template <class Stored>
bool NarrowsExactly(const Context& ctx, const float* x, int64_t count) {
  constexpr int64_t kAtOnce = 4096;
  std::atomic<bool> is_exact = true;
  const auto check = [&](int64_t block, int64_t end) HWY_ATTR {
    const Tag<float> d;
    const hn::RebindToUnsigned<Tag<float>> bits;
    for (; block < end && is_exact; ++block) {
      auto lost = hn::Zero(bits);
      const int64_t last = std::min(count, (block + 1) * kAtOnce);
      for (int64_t i = block * kAtOnce; i < last; i += kLanes<float>) {
        const Vector<float> v = image::LanesOf<float>(last - i).Load(x + i);
        const Vector<float> back =
            hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<Stored, Tag<float>>(), v));
        lost = hn::Or(lost, hn::BitCast(bits, hn::Xor(v, back)));
      }
      if (!hn::AllTrue(bits, hn::Eq(lost, hn::Zero(bits)))) is_exact = false;
    }
  };
  check(0, 1);  // Which nearly always decides it.
  if (is_exact) ParallelFor(ctx, CeilDiv(count, kAtOnce), 0.3 * kAtOnce, check);
  return is_exact;
}

// PackInPanels, with each element narrowed.
template <class Stored>
void PackNarrowed(const Context& ctx, const Matrix<const float>& b,
                  void* packed) {
  constexpr int64_t kRows = 32;
  const int64_t width = PanelWidth<float>(b.cols);
  const auto pack = [&](int64_t panel, int64_t end) HWY_ATTR {
    const hn::Rebind<Stored, Tag<float>> narrow;
    HWY_ALIGN float block[kRows * kTileVectors * kLanes<float>];
    for (int64_t i = 0; i < b.rows; i += kRows) {
      for (int64_t j = panel * width; j < end * width; j += width) {
        const int64_t cols = std::min(width, b.cols - j),
                      rows = std::min(kRows, b.rows - i),
                      stride = RoundUp(cols, kLanes<float>);
        PackRows(Block(b, i, j, rows, cols), block, stride);
        Stored* const to =
            static_cast<Stored*>(packed) + j * b.rows + i * stride;
        for (int64_t e = 0; e < rows * stride; e += kLanes<float>) {
          hn::StoreU(hn::DemoteTo(narrow, hn::Load(Tag<float>(), block + e)),
                     narrow, to + e);
        }
      }
    }
  };
  // Either way the source is read along its memory.
  ParallelFor(ctx, CeilDiv(b.cols, width), 0.3 * width * b.rows,
              [&](int64_t panel, int64_t end) {
                const int64_t step = b.col_stride == 1 ? end - panel : 1;
                for (; panel < end; panel += step) pack(panel, panel + step);
              });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_NARROW_INL_H_
