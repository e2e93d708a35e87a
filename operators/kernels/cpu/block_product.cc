// Products with PackedBlocks. A panel holds, for each 32-bit word of a row of
// W, that word of each of its columns; and likewise a scale and a zero point
// for each block. A word of 4-bit numbers has the first four in the low halves
// of its bytes, so that a mask or a shift gives four neighbours.

#include <algorithm>
#include <cstring>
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

#include "doppio/operators/kernels/cpu/bytes-inl.h"
#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::bytes {
namespace {

int64_t GroupsOf(const BlockLayout& w) {
  return CeilDiv(w.length, kInputGroup);
}

// For each column. A row is padded to whole groups, and loses no byte.
int64_t WordsOf(const BlockLayout& w) {
  return std::max(GroupsOf(w) * w.bits, CeilDiv(w.row_bytes, 4));
}

int64_t PanelBytes(const BlockLayout& w, PackedBlocks::Part part) {
  return part == PackedBlocks::kNumbers  ? WordsOf(w) * kStepBytes
         : part == PackedBlocks::kScales ? w.blocks() * kStepBytes
                                         : w.blocks() * kPanel;
}

// Packing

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

// Products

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

// Writes a panel's sums for some rows to y, with bias, residual and relu.
HWY_NOINLINE void FinishRows(const BlockProduct<float>& p, int64_t columns,
                             int64_t row, int64_t rows, int64_t panel,
                             const float* sums) {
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
HWY_NOINLINE void ActivateRows(const BlockProduct<float>& p, int64_t columns,
                               int64_t row, int64_t rows,
                               const PanelShare& share) {
  const int64_t first = share.first_panel * kPanel,
                end = std::min(columns, share.end_panel * kPanel);
  image::ApplyActivation<float>(
      p.activation, {p.y + row * columns + first, rows, end - first, columns});
}

// Up to so many rows are bound by memory, and are multiplied one by one.
constexpr int kFewRows = 2;

// Adds to kPanel totals the product of `step` numbers, at which w is, and of a
// row's input for them.
using AddStepOfRow = void (*)(const Panel& w, const void* x, int64_t step,
                              float* totals);

// The rows' inputs are x_bytes apart, and then those of the next step. One
// sequential read gets only three quarters of a core's bandwidth, so the steps
// of several panels take turns.
HWY_NOINLINE void StreamPanels(const BlockProduct<float>& p,
                               const PackedBlocks& w, const PanelShare& share,
                               int64_t step, const void* x, int64_t x_bytes,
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

// With the input in integers: the sum over a group of (q - zero) x is that of
// q x, which Dot gives, less zero times that of x.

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
HWY_NOINLINE void QuantizeRow(const float* x, int64_t length, int excess,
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
HWY_NOINLINE void BlockTile(const TileWork& work, float* result) {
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

HWY_NOINLINE void WidenNibbles(const uint8_t* from, int64_t words,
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

// With the input in floats.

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

void MultiplyByBlocks(const Context& ctx, const BlockProduct<float>& product,
                      const PackedBlocks& w, bool native) {
  DOPPIO_DISPATCH(ctx, bytes::MultiplyByPanels)(ctx, product, w, native);
}

}  // namespace doppio::kernels
#endif
