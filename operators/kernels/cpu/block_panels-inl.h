// The layout of PackedBlocks. A panel holds, for each 32-bit word of a row of
// W, that word of each of its columns; and likewise a scale and a zero point
// for each block. A word of 4-bit numbers has the first four in the low halves
// of its bytes, so that a mask or a shift gives four neighbours.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_PANELS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_PANELS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_PANELS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_PANELS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/operators/kernels/cpu/bytes-inl.h"
#include "doppio/operators/kernels/quantized.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

inline int64_t GroupsOf(const BlockLayout& w) {
  return CeilDiv(w.length, kInputGroup);
}

// For each column. A row is padded to whole groups, and loses no byte.
inline int64_t WordsOf(const BlockLayout& w) {
  return std::max(GroupsOf(w) * w.bits, CeilDiv(w.row_bytes, 4));
}

inline int64_t PanelBytes(const BlockLayout& w, PackedBlocks::Part part) {
  return part == PackedBlocks::kNumbers  ? WordsOf(w) * kStepBytes
         : part == PackedBlocks::kScales ? w.blocks() * kStepBytes
                                         : w.blocks() * kPanel;
}

struct Panel {
  Panel(const PackedBlocks& w, int64_t index)
      : numbers(w.numbers + index * WordsOf(w) * kStepBytes),
        scales(w.scales + index * w.blocks() * kPanel),
        zeros(w.zeros ? w.zeros + index * w.blocks() * kPanel : nullptr) {}
  Panel(const uint8_t* numbers, const float* scales, const uint8_t* zeros)
      : numbers(numbers), scales(scales), zeros(zeros) {}

  void NextBlock() {
    scales += kPanel;
    if (zeros) zeros += kPanel;
  }

  const uint8_t* numbers;
  const float* scales;
  const uint8_t* zeros;
};

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_PANELS_INL_H_
