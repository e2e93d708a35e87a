// Products with PackedBlocks. Those that round their input to integers are in
// block_integers-inl.h.

#include <algorithm>
#include <numeric>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/quantized.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/block_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/block_integers-inl.h"
#include "doppio/operators/kernels/cpu/block_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {
namespace {

// Reads a panel's numbers as floats, less their zero points. A small integer in
// the low bits of 2^23 needs no conversion.
template <int kBits>
class CentredNumbers {
 public:
  static constexpr int kInWord = 32 / kBits;

  HWY_INLINE CentredNumbers(const Panel& w, int64_t block, int v)
      : zeros_(AsFloats(w.zeros
                            ? LoadBytes(w.zeros + block * kPanel + v * kLanes)
                            : hn::Set(kInts, 1 << (kBits - 1)))) {}

  HWY_INLINE Floats At(Ints words, int i) const {
    return AsFloats(hn::ShiftRightSame(words, i % 4 * 8 + i / 4 * 4)) - zeros_;
  }

 private:
  static HWY_INLINE Floats AsFloats(Ints v) {
    return hn::BitCast(kFloats, hn::OrAnd(hn::Set(kInts, 0x4b000000), v,
                                          hn::Set(kInts, (1 << kBits) - 1)));
  }

  Floats zeros_;
};

template <int kBits>
void AddFloatsOfRow(const Panel& w, const void* row, int64_t step,
                    float* totals) {
  constexpr int kInWord = CentredNumbers<kBits>::kInWord;
  const CentredNumbers<kBits> centred[2] = {{w, 0, 0}, {w, 0, 1}};
  const Floats zero = hn::Zero(kFloats);
  Floats sums[2][2] = {{zero, zero}, {zero, zero}};
  const uint8_t* numbers = w.numbers;
  const auto* x = static_cast<const float*>(row);
  for (const float* const end = x + step; x != end; x += kInWord) {
    DOPPIO_UNROLL
    for (int v = 0; v < 2; ++v, numbers += kVectorBytes) {
      const Ints words = LoadWords(numbers);
      DOPPIO_UNROLL
      for (int i = 0; i < kInWord; ++i) {
        sums[v][i % 2] = hn::MulAdd(centred[v].At(words, i),
                                    hn::Set(kFloats, x[i]), sums[v][i % 2]);
      }
    }
  }
  DOPPIO_UNROLL
  for (int v = 0; v < 2; ++v) {
    hn::Store(hn::MulAdd(sums[v][0] + sums[v][1],
                         hn::LoadU(kFloats, w.scales + v * kLanes),
                         hn::Load(kFloats, totals + v * kLanes)),
              kFloats, totals + v * kLanes);
  }
}

void MultiplyFewFloats(const BlockProduct<float>& p, const PackedBlocks& w,
                       const PanelShare& share) {
  const int64_t rows = share.end_row - share.first_row,
                step = std::gcd(w.block, kInputGroup);
  const Scratch<float> x(rows * RoundUp(w.length, step));
  float* to = x.data();
  for (int64_t k = 0; k < w.length; k += step) {
    const int64_t count = std::min(step, w.length - k);
    for (int64_t i = share.first_row; i < share.end_row; ++i, to += step)
      std::fill(std::copy_n(p.x + i * w.length + k, count, to), to + step, 0);
  }
  StreamPanels(p, w, share, step, x.data(), step * sizeof(float),
               w.bits == 4 ? AddFloatsOfRow<4> : AddFloatsOfRow<8>);
}

// Writes whole words.
template <int kBits>
void DequantizePanel(const BlockLayout& layout, const Panel& w, float* to,
                     int64_t stride) {
  constexpr int kInWord = CentredNumbers<kBits>::kInWord;
  for (int64_t b = 0; b * layout.block < layout.length; ++b) {
    const int64_t end = std::min((b + 1) * layout.block, layout.length);
    for (int v = 0; v < 2; ++v) {
      const CentredNumbers<kBits> centred(w, b, v);
      const Floats scales =
          hn::LoadU(kFloats, w.scales + b * kPanel + v * kLanes);
      for (int64_t k = b * layout.block; k < end; k += kInWord) {
        const Ints words =
            LoadWords(w.numbers + k / kInWord * kStepBytes + v * kVectorBytes);
        DOPPIO_UNROLL
        for (int i = 0; i < kInWord; ++i) {
          hn::StoreU(centred.At(words, i) * scales, kFloats,
                     to + (k + i) * stride + v * kLanes);
        }
      }
    }
  }
}

// A few panels at a time become floats, for the ordinary product.
void MultiplyManyFloats(const Context& ctx, const BlockProduct<float>& p,
                        const PackedBlocks& w, const PanelShare& share) {
  constexpr int64_t kWidth = 64, kPanels = kWidth / kPanel;
  const int64_t rows = share.end_row - share.first_row;
  const Scratch<float> floats(RoundUp(w.length, 8) * kWidth);
  for (int64_t first = share.first_panel; first < share.end_panel;
       first += kPanels) {
    const int64_t end = std::min(first + kPanels, share.end_panel);
    for (int64_t panel = first; panel < end; ++panel) {
      (w.bits == 4 ? DequantizePanel<4>
                   : DequantizePanel<8>)(w, Panel(w, panel),
                                         &floats[(panel - first) * kPanel],
                                         kWidth);
    }
    const int64_t j = first * kPanel, n = std::min(end * kPanel, w.rows) - j,
                  at = share.first_row * w.rows + j;
    for (int64_t i = 0; p.residual && i < rows; ++i)
      std::copy_n(p.residual + at + i * w.rows, n, p.y + at + i * w.rows);
    Gemm<float>(ctx.OneThread(),
                {.a = {p.x + share.first_row * w.length, rows, w.length},
                 .b = {floats.data(), w.length, n, kWidth},
                 .c = {p.y + at, rows, n, w.rows},
                 .beta = p.residual ? 1.0F : 0.0F,
                 .bias = p.bias ? p.bias + j : nullptr,
                 .activation = p.activation});
  }
}

}  // namespace

void MultiplyByPanels(const Context& ctx, const BlockProduct<float>& p,
                      const PackedBlocks& w, bool native) {
  const double each = 0.06 + (p.quantizes_input ? 0.005 : 0.02) * p.rows;
  ParallelTeam(ctx, each * w.rows * w.length, [&](const Team& team) {
    const PanelShare share(team, p.rows, CeilDiv(w.rows, kPanel),
                           p.quantizes_input ? 3 : 1, 8);
    if (share.empty()) return;
    if (!p.quantizes_input) {
      if (share.end_row - share.first_row > kFewRows)
        return MultiplyManyFloats(ctx, p, w, share);
      return MultiplyFewFloats(p, w, share);
    }
    if (native) return MultiplyIntegers<kMayBeNative>(p, w, share);
    MultiplyIntegers<false>(p, w, share);
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

void MultiplyByBlocks(const Context& ctx, const BlockProduct<float>& product,
                      const PackedBlocks& w, bool native) {
  DOPPIO_DISPATCH(ctx, bytes::MultiplyByPanels)(ctx, product, w, native);
}

}  // namespace doppio::kernels
#endif
