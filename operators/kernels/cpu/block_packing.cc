// Packs rows of quantised weights into the panels of block_panels-inl.h.

#include <algorithm>
#include <cstring>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/quantized.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/block_packing.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/block_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {
namespace {

// Exchanges the bits of `mask` with those that are kShift higher.
template <int kShift>
HWY_INLINE Ints SwapBits(Ints v, int32_t mask) {
  const Ints differ = (v ^ hn::ShiftRight<kShift>(v)) & hn::Set(kInts, mask);
  return v ^ differ ^ hn::ShiftLeft<kShift>(differ);
}

// Fills one vector of each of a panel's steps from up to kLanes rows of bytes.
// What they lack is 0.
void TransposeWords(const Matrix<const uint8_t>& from, int64_t words,
                    bool has_nibbles, uint8_t* to) {
  for (int64_t first = 0; first < words; first += kLanes) {
    const int64_t left = from.cols - 4 * first;
    const uint8_t* source = from.data + std::min(4 * first, from.cols);
    int64_t stride = from.row_stride;
    alignas(kVectorBytes) uint8_t edge[kLanes * kVectorBytes];
    if (from.rows < kLanes || left < kVectorBytes) {
      std::memset(edge, 0, sizeof(edge));
      for (int64_t i = 0; i < from.rows && left > 0; ++i) {
        std::memcpy(edge + i * kVectorBytes, source + i * stride,
                    std::min<int64_t>(left, kVectorBytes));
      }
      source = edge;
      stride = kVectorBytes;
    }
    Ints square[kLanes];
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = LoadWords(source + i * stride);
    gemm::TransposeSquare<int32_t>(square);
    for (int64_t i = 0; i < std::min<int64_t>(kLanes, words - first); ++i) {
      Ints v = square[i];
      if (has_nibbles) v = SwapBits<4>(SwapBits<8>(v, 0xff00), 0xf000f0);
      hn::StoreU(v, kInts,
                 reinterpret_cast<int32_t*>(to + (first + i) * kStepBytes));
    }
  }
}

void PackPanel(const BlockLayout& w, PackedBlocks::Part part, int64_t first,
               const uint8_t* from, uint8_t* to) {
  const int64_t blocks = w.blocks();
  if (part == PackedBlocks::kZeros) {
    std::memset(to, 0, blocks * kPanel);
    for (int64_t j = 0; j < std::min<int64_t>(kPanel, w.rows - first); ++j) {
      const uint8_t* const row = from + (first + j) * w.BytesFor(blocks);
      for (int64_t b = 0; b < blocks; ++b)
        to[b * kPanel + j] = w.Number(row, b);
    }
    return;
  }
  const bool is_numbers = part == PackedBlocks::kNumbers;
  const int64_t row_bytes = is_numbers ? w.row_bytes : 4 * blocks;
  for (int v = 0; v < 2; ++v) {
    const int64_t row = first + v * kLanes,
                  rows = std::clamp<int64_t>(w.rows - row, 0, kLanes);
    TransposeWords({from + (rows > 0 ? row * row_bytes : 0), rows, row_bytes},
                   is_numbers ? WordsOf(w) : blocks, is_numbers && w.bits == 4,
                   to + v * kVectorBytes);
  }
}

}  // namespace

int64_t PackedBlocksBytes(const BlockLayout& w, PackedBlocks::Part part) {
  return CheckedMul(CeilDiv(w.rows, kPanel), PanelBytes(w, part));
}

void PackBlocks(const Context& ctx, const BlockLayout& w,
                PackedBlocks::Part part, const uint8_t* from, uint8_t* to) {
  const int64_t bytes = PanelBytes(w, part);
  ParallelFor(ctx, CeilDiv(w.rows, kPanel), 0.3 * bytes,
              [&](int64_t begin, int64_t end) {
                for (int64_t panel = begin; panel < end; ++panel)
                  PackPanel(w, part, panel * kPanel, from, to + panel * bytes);
              });
}

void UnpackNumbers(const BlockLayout& w, const uint8_t* from, uint8_t* to) {
  for (int64_t j = 0; j < w.rows; ++j) {
    const uint8_t* word =
        from + j / kPanel * WordsOf(w) * kStepBytes + j % kPanel * 4;
    for (int64_t i = 0; i < w.row_bytes; i += 4, word += kStepBytes) {
      Ints v = BroadcastWord(word);
      if (w.bits == 4) v = SwapBits<8>(SwapBits<4>(v, 0xf000f0), 0xff00);
      const int32_t original = hn::GetLane(v);
      std::memcpy(to + j * w.row_bytes + i, &original,
                  std::min<int64_t>(4, w.row_bytes - i));
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

int64_t PackedBlocks::Bytes(const Context& ctx, const BlockLayout& layout,
                            Part part) {
  return DOPPIO_FOR_DEVICE(ctx, bytes::PackedBlocksBytes)(layout, part);
}

void PackedBlocks::Pack(const Context& ctx, const BlockLayout& layout,
                        Part part, const void* from, void* to) {
  DOPPIO_DISPATCH(ctx, bytes::PackBlocks)
  (ctx, layout, part, static_cast<const uint8_t*>(from),
   static_cast<uint8_t*>(to));
}

void PackedBlocks::UnpackNumbers(const Context& ctx, const BlockLayout& layout,
                                 const void* from, void* to) {
  DOPPIO_DISPATCH(ctx, bytes::UnpackNumbers)
  (layout, static_cast<const uint8_t*>(from), static_cast<uint8_t*>(to));
}

}  // namespace doppio::kernels
#endif
