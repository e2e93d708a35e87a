// Products of PackedBlocks and an input that is rounded to integers. The sum
// over a group of (q - zero) x is that of q x, which Dot gives, less zero times
// that of x.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_INTEGERS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_INTEGERS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_INTEGERS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_INTEGERS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/block_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {

struct InputGroup {
  uint8_t numbers[kInputGroup];  // Signed.
  float scale, sum;
  int32_t start;  // The sum, times what all the weights have too much.
};

// A tile has two sets of sums in registers, the groups' and the whole rows'.
// Only native dot products are fast enough to need a tall one.
template <bool kNative>
constexpr int kMostBlockRows = kHasManyRegisters && kNative ? 6 : 3;

// Writes every `stride`-th group.
HWY_NOINLINE inline void QuantizeRow(const float* x, int64_t length, int excess,
                                     int64_t stride, InputGroup* to) {
  constexpr int kVectors = kInputGroup / kLanes;
  for (int64_t i = 0; i < length; i += kInputGroup, to += stride) {
    float last[kInputGroup];
    const float* from = x + i;
    if (length - i < kInputGroup) {
      std::fill_n(last, kInputGroup, 0);
      std::copy(from, x + length, last);
      from = last;
    }
    // As integers, magnitudes keep their order, and NaN is the largest.
    Ints bits = hn::BitCast(kInts, hn::Set(kFloats, kLeastInputRange));
    for (int v = 0; v < kVectors; ++v) {
      const Floats size = hn::Abs(hn::LoadU(kFloats, from + v * kLanes));
      bits = hn::Max(bits, hn::BitCast(kInts, size));
    }
    const float most =
        hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, bits)));
    const Floats factor = hn::Set(kFloats, 127 / most);
    Ints sums = hn::Zero(kInts);
    for (int v = 0; v < kVectors; ++v) {
      const Ints q =
          hn::NearestInt(hn::LoadU(kFloats, from + v * kLanes) * factor);
      StoreBytes(q, to->numbers + v * kLanes);
      sums += q;
    }
    // The sum means nothing if the scale is NaN, as infinity makes it too.
    const int sum =
        static_cast<int16_t>(hn::GetLane(hn::SumOfLanes(kInts, sums)));
    to->scale = most / 127 + (most - most);
    to->sum = sum;
    to->start = -excess * sum;
  }
}

// How a tile finds the numbers of a panel.
enum class Numbers { kNibbles, kWidenedNibbles, kBytes };

template <Numbers kNumbers>
constexpr int BytesOfEight() {
  return kNumbers == Numbers::kNibbles ? kStepBytes : 2 * kStepBytes;
}

// Adds the products of eight numbers of each column and of each row.
template <bool kNative, Numbers kNumbers, int kRows>
HWY_INLINE void AddEight(const uint8_t* numbers, const InputGroup* x, int k,
                         Ints (&sums)[kRows][2]) {
  DOPPIO_UNROLL
  for (int half = 0; half < 2; ++half) {
    Ints q[2];
    DOPPIO_UNROLL
    for (int v = 0; v < 2; ++v) {
      if constexpr (kNumbers == Numbers::kNibbles) {
        const Ints both = LoadWords(numbers + v * kVectorBytes);
        q[v] = (half ? hn::ShiftRight<4>(both) : both) &
               hn::Set(kInts, 0x0f0f0f0f);
      } else {
        q[v] = LoadWords(numbers + half * kStepBytes + v * kVectorBytes);
      }
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Ints four = BroadcastWord(x[i].numbers + k + 4 * half);
      DOPPIO_UNROLL
      for (int v = 0; v < 2; ++v) {
        Ints& sum = sums[i][v];
        if constexpr (kNumbers == Numbers::kBytes) {
          sum = DotOfAny<kNative>(sum, q[v], four);
        } else if constexpr (kAddsPairs<kNative>) {
          sum = AddPairs(sum, q[v], four);
        } else {
          sum = Dot<kNative>(sum, q[v], four);
        }
      }
    }
  }
}

// Adds the product of one group, at which w is, to the totals.
template <bool kNative, Numbers kNumbers, int kRows>
HWY_INLINE void AddGroup(const Panel& w, const InputGroup* x,
                         Floats (&totals)[kRows][2]) {
  // Nibbles leave room in 16 bits: 16 products of up to 15 * 127.
  constexpr bool kInPairs = kAddsPairs<kNative> && kNumbers != Numbers::kBytes;
  constexpr int kOffset = kNumbers == Numbers::kBytes ? kDotOffset<kNative> : 0;
  Ints sums[kRows][2];
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i)
    sums[i][0] = sums[i][1] = hn::Set(kInts, kInPairs ? 0 : x[i].start);
  if constexpr (kRows == 1) {
    DOPPIO_UNROLL
    for (int k = 0; k < kInputGroup; k += 8)
      AddEight<kNative, kNumbers>(w.numbers + k / 8 * BytesOfEight<kNumbers>(),
                                  x, k, sums);
  } else {
    const uint8_t* numbers = w.numbers;
    _Pragma("GCC unroll 1")  // It would only take room.
        for (int k = 0; k < kInputGroup;
             k += 8, numbers += BytesOfEight<kNumbers>())
            AddEight<kNative, kNumbers>(numbers, x, k, sums);
  }
  DOPPIO_UNROLL
  for (int v = 0; v < 2; ++v) {
    Floats exact[kRows];
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      exact[i] = hn::ConvertTo(
          kFloats, kInPairs ? SumPairs(sums[i][v]) + hn::Set(kInts, x[i].start)
                            : sums[i][v]);
    }
    if (w.zeros) {
      const Floats zeros = hn::ConvertTo(
          kFloats, LoadBytes(w.zeros + v * kLanes) - hn::Set(kInts, kOffset));
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i)
        exact[i] = hn::NegMulAdd(zeros, hn::Set(kFloats, x[i].sum), exact[i]);
    }
    const Floats scales = hn::LoadU(kFloats, w.scales + v * kLanes);
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      totals[i][v] = hn::MulAdd(exact[i] * scales, hn::Set(kFloats, x[i].scale),
                                totals[i][v]);
    }
  }
}

// What every number of W has too much, as the tiles read it.
template <bool kNative>
int ExcessOf(const PackedBlocks& w) {
  return w.zeros ? 0 : w.bits == 4 ? 8 : 128 - kDotOffset<kNative>;
}

template <bool kNative, Numbers kNumbers>
void AddGroupOfRow(const Panel& w, const void* x, int64_t /*step*/,
                   float* sums) {
  Floats totals[1][2] = {
      {hn::Load(kFloats, sums), hn::Load(kFloats, sums + kLanes)}};
  AddGroup<kNative, kNumbers>(w, static_cast<const InputGroup*>(x), totals);
  hn::Store(totals[0][0], kFloats, sums);
  hn::Store(totals[0][1], kFloats, sums + kLanes);
}

template <bool kNative>
void MultiplyFewIntegers(const BlockProduct<float>& p, const PackedBlocks& w,
                         const PanelShare& share) {
  const int64_t rows = share.end_row - share.first_row;
  const Scratch<InputGroup> x(rows * GroupsOf(w));
  for (int64_t i = 0; i < rows; ++i) {
    QuantizeRow(p.x + (share.first_row + i) * w.length, w.length,
                ExcessOf<kNative>(w), rows, &x[i]);
  }
  StreamPanels(p, w, share, kInputGroup, x.data(), sizeof(InputGroup),
               w.bits == 8 ? AddGroupOfRow<kNative, Numbers::kBytes>
                           : AddGroupOfRow<kNative, Numbers::kNibbles>);
}

struct TileWork {
  Panel w;
  int64_t groups, groups_in_block;
  const InputGroup* x;  // [groups, rows]
  // What a later tile will read, and how much more for each group.
  uintptr_t ahead;
  int64_t ahead_step;
};

template <bool kNative, Numbers kNumbers, int kRows>
HWY_NOINLINE inline void BlockTile(const TileWork& work, float* result) {
  Panel w = work.w;
  const InputGroup* x = work.x;
  uintptr_t ahead = work.ahead;
  Floats totals[kRows][2];
  DOPPIO_UNROLL
  for (int i = 0; i < kRows; ++i)
    totals[i][0] = totals[i][1] = hn::Zero(kFloats);
  int64_t left_in_block = work.groups_in_block;
  for (int64_t g = work.groups; g > 0; --g, x += kRows) {
    for (int64_t line = 0; line < work.ahead_step; line += 64)
      PrefetchToL2(ahead + line);
    ahead += work.ahead_step;
    AddGroup<kNative, kNumbers>(w, x, totals);
    w.numbers += kInputGroup / 8 * BytesOfEight<kNumbers>();
    if (--left_in_block > 0) continue;
    left_in_block = work.groups_in_block;
    w.NextBlock();
  }
  DOPPIO_UNROLL
  for (int i = 0; i < 2 * kRows; ++i)
    hn::StoreU(totals[i / 2][i % 2], kFloats, result + i * kLanes);
}

template <bool kNative, Numbers kNumbers, int kRows = kMostBlockRows<kNative>>
void BlockTileOf(int64_t rows, const TileWork& work, float* result) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return BlockTileOf<kNative, kNumbers, kRows - 1>(rows, work, result);
  }
  BlockTile<kNative, kNumbers, kRows>(work, result);
}

HWY_NOINLINE inline void WidenNibbles(const uint8_t* from, int64_t words,
                                      int32_t* to) {
  const Ints low = hn::Set(kInts, 0x0f0f0f0f);
  for (int64_t i = 0; i < words; ++i, to += 2 * kPanel) {
    for (int v = 0; v < 2; ++v, from += kVectorBytes) {
      const Ints both = LoadWords(from);
      hn::StoreU(both & low, kInts, to + v * kLanes);
      hn::StoreU(hn::ShiftRight<4>(both) & low, kInts,
                 to + kPanel + v * kLanes);
    }
  }
}

template <bool kNative>
void MultiplyIntegers(const BlockProduct<float>& p, const PackedBlocks& w,
                      const PanelShare& share) {
  const int64_t groups = GroupsOf(w),
                all_rows = share.end_row - share.first_row;
  if (all_rows <= kFewRows) return MultiplyFewIntegers<kNative>(p, w, share);
  constexpr int kTileRows = kMostBlockRows<kNative>;
  // Nibbles and bytes are alike to an instruction that takes any unsigned byte.
  constexpr Numbers kWidened =
      kDotOffset<kNative> == 0 ? Numbers::kBytes : Numbers::kWidenedNibbles;
  // So many rows of the input stay in the L2 cache beside a panel.
  const int64_t most_rows =
      std::min(all_rows, kTileRows * std::clamp<int64_t>(1024 / groups, 4, 16));
  const Scratch<InputGroup> x(most_rows * groups);
  const Scratch<int32_t> widened(w.bits == 4 ? 2 * WordsOf(w) * kPanel : 0);
  alignas(kVectorBytes) float sums[kTileRows * kPanel];
  for (int64_t row = share.first_row; row < share.end_row; row += most_rows) {
    const int64_t rows = std::min(most_rows, share.end_row - row);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t first = i - i % kTileRows;
      QuantizeRow(p.x + (row + i) * w.length, w.length, ExcessOf<kNative>(w),
                  std::min<int64_t>(kTileRows, rows - first),
                  &x[first * groups + i % kTileRows]);
    }
    const int64_t panel_bytes = PanelBytes(w, PackedBlocks::kNumbers),
                  ahead_step =
                      CeilDiv(panel_bytes, CeilDiv(rows, kTileRows) * groups);
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      TileWork work = {Panel(w, panel), groups, w.block / kInputGroup};
      work.ahead = AddressOf(work.w.numbers) + panel_bytes;
      work.ahead_step = ahead_step;
      if (w.bits == 4) {
        WidenNibbles(work.w.numbers, WordsOf(w), widened.data());
        work.w.numbers = reinterpret_cast<const uint8_t*>(widened.data());
      }
      for (int64_t i = 0; i < rows; i += kTileRows) {
        const int64_t count = std::min<int64_t>(kTileRows, rows - i);
        work.x = &x[i * groups];
        if (w.bits == 8) {
          BlockTileOf<kNative, Numbers::kBytes>(count, work, sums);
        } else {
          BlockTileOf<kNative, kWidened>(count, work, sums);
        }
        FinishRows(p, w.rows, row + i, count, panel, sums);
        work.ahead += ahead_step * groups;
      }
    }
    ActivateRows(p, w.rows, row, rows, share);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::bytes
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_BLOCK_INTEGERS_INL_H_
