// What the products with PackedBlocks share: finishing rows of the result, and
// streaming the panels past a few rows.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_ROWS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_ROWS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_ROWS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_ROWS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "doppio/operators/kernels/byte_panels.h"
#include "doppio/operators/kernels/cpu/block_panels-inl.h"
#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

// Writes a panel's sums for some rows to y, with bias, residual and relu.
HWY_NOINLINE inline void FinishRows(const BlockProduct<float>& p,
                                    int64_t columns, int64_t row, int64_t rows,
                                    int64_t panel, const float* sums) {
  for (int64_t j = panel * kPanel; j < std::min(columns, (panel + 1) * kPanel);
       j += kLanes, sums += kLanes) {
    const auto lanes = LanesFor(columns - j);
    const Floats bias = p.bias ? lanes.Load(p.bias + j) : hn::Zero(kFloats);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t at = (row + i) * columns + j;
      Floats y = hn::LoadU(kFloats, sums + i * kPanel) + bias;
      if (p.residual) y += lanes.Load(p.residual + at);
      if (p.activation == Activation::kRelu) y = vmath::Relu(kFloats, y);
      lanes.Store(y, p.y + at);
    }
  }
}

// Any other activation, once some rows have all of a thread's panels.
HWY_NOINLINE inline void ActivateRows(const BlockProduct<float>& p,
                                      int64_t columns, int64_t row,
                                      int64_t rows, const PanelShare& share) {
  const int64_t first = share.first_panel * kPanel,
                end = std::min(columns, share.end_panel * kPanel);
  image::ApplyActivation<float>(
      p.activation, {p.y + row * columns + first, rows, end - first, columns});
}

// Up to so many rows are bound by memory, and are multiplied one by one.
inline constexpr int kFewRows = 2;

// Adds to kPanel totals the product of `step` numbers, at which w is, and of a
// row's input for them.
using AddStepOfRow = void (*)(const Panel& w, const void* x, int64_t step,
                              float* totals);

// The rows' inputs are x_bytes apart, and then those of the next step. One
// sequential read gets only three quarters of a core's bandwidth, so the steps
// of several panels take turns.
HWY_NOINLINE inline void StreamPanels(const BlockProduct<float>& p,
                                      const PackedBlocks& w,
                                      const PanelShare& share, int64_t step,
                                      const void* x, int64_t x_bytes,
                                      AddStepOfRow add) {
  constexpr int kMostStreams = 12;
  const int64_t rows = share.end_row - share.first_row,
                passes =
                    CeilDiv(share.end_panel - share.first_panel, kMostStreams),
                step_bytes = step * w.bits / 32 * kStepBytes,
                ahead = std::max<int64_t>(step_bytes, 512),
                numbers_apart = passes * WordsOf(w) * kStepBytes,
                scales_apart = passes * w.blocks() * kPanel;
  alignas(kVectorBytes) float totals[kMostStreams][kFewRows][kPanel];
  for (int64_t first = share.first_panel; first < share.first_panel + passes;
       ++first) {
    const int64_t streams = CeilDiv(share.end_panel - first, passes);
    std::memset(totals, 0, streams * sizeof(totals[0]));
    Panel at(w, first);
    const char* inputs = static_cast<const char*>(x);
    for (int64_t k = 0, end = w.block; k < w.length; k += step) {
      if (k == end) {
        end += w.block;
        at.NextBlock();
      }
      for (int64_t s = 0; s < streams; ++s) {
        const uint8_t* const numbers = at.numbers + s * numbers_apart;
        const float* const scales = at.scales + s * scales_apart;
        for (int64_t line = 0; line < step_bytes; line += 64)
          PrefetchToL1(AddressOf(numbers) + ahead + line);
        for (int line = 0; line < kStepBytes; line += 64)
          PrefetchToL1(AddressOf(scales) + 256 + line);
        if (at.zeros)
          PrefetchToL1(AddressOf(at.zeros) + s * scales_apart + 128);
        const Panel own(numbers, scales,
                        at.zeros ? at.zeros + s * scales_apart : nullptr);
        for (int64_t i = 0; i < rows; ++i)
          add(own, inputs + i * x_bytes, step, totals[s][i]);
      }
      inputs += rows * x_bytes;
      at.numbers += step_bytes;
    }
    for (int64_t s = 0; s < streams; ++s)
      FinishRows(p, w.rows, share.first_row, rows, first + s * passes,
                 totals[s][0]);
  }
  ActivateRows(p, w.rows, share.first_row, rows, share);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_ROWS_INL_H_
