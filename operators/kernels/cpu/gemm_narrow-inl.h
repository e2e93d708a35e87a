// Packs float32 weights in a narrow type.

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
