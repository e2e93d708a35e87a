// A product as outer products, down one panel of B's columns after another.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PANELS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PANELS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PANELS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PANELS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>

#include "doppio/core/scratch.h"
#include "doppio/core/tensor.h"
#include "doppio/operators/kernels/cpu/gemm_part-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

// A block of A and one of B share the L2 cache.
inline constexpr int64_t kBlockDepth = 512, kBlockRows = 192;
inline constexpr int64_t kBlockPanels = 1024 / (kTileVectors * kLanes<float>);
// B is read where it lies if A has few rows, and then only so many of its rows
// at a time as the prefetchers can follow.
inline constexpr int64_t kFewRows = 24, kUnpackedDepth = 32;
// Against a few rows, so much of a narrow panel is widened into the L1 cache.
inline constexpr int64_t kWidenedDepth = 64;
// A transposed A is read where it lies if it spans no more elements than this.
inline constexpr int64_t kMostUnpackedSpan = 8192;

template <class T>
struct Tile {
  Operands<T> in;
  Result<T> out;
  int last_lanes;  // How much of the last vector exists.
  bool padded;     // Whether all of B's last vector may be read anyway.
  // The next panel of B, to fetch meanwhile, or null.
  const void* ahead;
  int64_t ahead_step;  // The bytes from one of its rows to the next.
  bool cold_c;         // Whether C should be fetched meanwhile too.
};

template <class T>
inline constexpr int64_t kLineElements = 64 / sizeof(T);

inline constexpr int64_t kPanelBytes = kTileVectors * kLanes<float> * 4;

template <class T, int kRows, int kVectors>
void OuterTile(const Tile<T>& tile) {
  const FirstLanes<T> last(kLanes<T> == 1 ? 1 : tile.last_lanes);
  Vector<T> sums[kRows][kVectors];
  SetZero<T>(sums);
  if (tile.cold_c) {
    const T* c = tile.out.c;
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i, c += tile.out.c_row) {
      DOPPIO_UNROLL
      for (int j = 0; j < kVectors * kLanes<T>; j += kLineElements<T>) {
        __builtin_prefetch(c + j, 1);
      }
    }
  }
  if (kVectors == kTileVectors && kRows > 2 && tile.ahead) {
    const auto [a0, a_row, a_step, b0, b_step, depth] = tile.in;
    const T* a = a0;
    const T* b = b0;
    const char* ahead = static_cast<const char*>(tile.ahead);
    const int64_t ahead_step = tile.ahead_step;
    for (int64_t left = depth; left > 0; left -= kLineElements<T>) {
      // The next tile's rows of A may be in no cache of this core yet.
      const T* below = a + kRows * a_row;
      DOPPIO_UNROLL
      for (int i = 0; i < kRows; ++i, below += a_row)
        __builtin_prefetch(below, 0, 2);
#pragma GCC unroll 2
      for (int64_t n = std::min(left, kLineElements<T>); n > 0; --n) {
        __builtin_prefetch(ahead, 0, 2);
        AddOuterProduct(a, a_row, b, AllLanes<T>(), sums);
        a += a_step;
        b += b_step;
        ahead += ahead_step;
      }
    }
  } else if (kLanes<T> == 1 || tile.padded) {
    Accumulate(tile.in, sums);
  } else {
    Accumulate(tile.in, sums, last);
  }
  StoreTile(sums, last, tile.out);
}

template <class T, int... kAt>
constexpr auto OuterTiles(std::integer_sequence<int, kAt...>) {
  return std::array{
      &OuterTile<T,
                 std::min(kAt % kMostRows + 1, TileRows(kAt / kMostRows + 1)),
                 kAt / kMostRows + 1>...};
}
template <class T>
constexpr auto kOuterTiles = OuterTiles<T>(TileIndices());

// B is cut into panels this many columns wide. Five vectors are better cut as
// three and two than as four and one.
template <class T>
int64_t PanelWidth(int64_t cols) {
  const int64_t vectors = CeilDiv(cols, kLanes<T>);
  const bool narrower = kTileVectors == 4 && (vectors == 5 || vectors == 9);
  return (kTileVectors - narrower) * kLanes<T>;
}

// Runs down one panel. `tile` is set for its first row.
//
// Each tile fetches a share of the next panel: an even one if that is packed,
// and else a cache line of each row. Fetching faster than memory delivers would
// fill the buffers that the tile's own loads need.
template <class T>
HWY_INLINE void MultiplyPanel(Tile<T>& tile, int64_t rows, int64_t cols) {
  const int64_t vectors = CeilDiv(cols, kLanes<T>);
  const int64_t height =
      vectors == kTileVectors ? TileRows(kTileVectors) : kMostRows;
  tile.last_lanes = cols - (vectors - 1) * kLanes<T>;
  tile.padded |= tile.last_lanes == kLanes<T>;
  const auto* tiles = &kOuterTiles<T>[(vectors - 1) * kMostRows];
  const char* ahead =
      static_cast<const char*>(tile.padded ? tile.ahead : nullptr);
  int64_t share = 64, left = kPanelBytes;
  if (ahead && tile.ahead_step <= kPanelBytes) {
    left = tile.ahead_step * tile.in.depth;
    tile.ahead_step =
        std::min<int64_t>(64, CeilDiv(tile.ahead_step, CeilDiv(rows, height)));
    share = tile.ahead_step * tile.in.depth;
  }
  for (int64_t fetched = 0; rows > 0; fetched += share) {
    const int64_t now = NextHeight(rows, height);
    tile.ahead = ahead && fetched < left ? ahead + fetched : nullptr;
    tiles[now - 1](tile);
    rows -= now;
    tile.in.a += now * tile.in.a_row;
    tile.out.c += now * tile.out.c_row;
    if (tile.out.row_bias) tile.out.row_bias += now;
  }
}

// One row of A keeps enough sums in flight only by meeting several packed
// panels at once. These are the columns from `col` on.
template <class T>
HWY_INLINE void RowTile(const Product<T>& p, int64_t row, int64_t col) {
  const Tag<T> d;
  constexpr int64_t kWidth = kTileVectors * kLanes<T>;
  const int64_t depth = p.a.cols, a_step = p.a.col_stride;
  const T* a = p.a.data + row * p.a.row_stride;
  const T* b = p.packed_b + col * depth;
  Vector<T> sums[1][kSumsInFlight];
  SetZero<T>(sums);
  for (int64_t left = depth; left > 0; --left, a += a_step, b += kWidth) {
    const Vector<T> factor = hn::Set(d, *a);
    DOPPIO_UNROLL
    for (int j = 0; j < kSumsInFlight; ++j) {
      const T* from =
          b + j / kTileVectors * kWidth * depth + j % kTileVectors * kLanes<T>;
      sums[0][j] = hn::MulAdd(factor, hn::LoadU(d, from), sums[0][j]);
    }
  }
  StoreTile(sums, FirstLanes<T>(kLanes<T>), ResultAt(p, row, col));
  ApplySlowActivation(p.activation,
                      Block(p.c, row, col, 1, kSumsInFlight * kLanes<T>));
}

// A and B fit in the L1 cache, and B's rows are contiguous. `next_b` is
// null, or the next B of a batch that is too large for the caches.
template <class T>
HWY_INLINE void MultiplySmall(const Product<T>& p, const Part& part,
                              const T* next_b) {
  const int64_t depth = p.a.cols, width = PanelWidth<T>(p.b.cols);
  const int64_t rows = part.row_end - part.row;
  int64_t j = part.col;
  if (rows == 1 && p.packed_b && width == kTileVectors * kLanes<T>) {
    constexpr int64_t kCols = kSumsInFlight * kLanes<T>;
    for (; j + kCols <= part.col_end; j += kCols) RowTile(p, part.row, j);
  }
  for (; j < part.col_end; j += width) {
    const int64_t cols = std::min(width, part.col_end - j);
    Tile<T> tile{
        {p.a.data + part.row * p.a.row_stride, p.a.row_stride, p.a.col_stride,
         p.packed_b ? p.packed_b + j * depth : p.b.data + j,
         p.packed_b ? RoundUp(cols, kLanes<T>) : p.b.row_stride, depth},
        ResultAt(p, part.row, j),
        0,
        p.packed_b != nullptr,
        next_b ? next_b + j : nullptr,
        p.b.row_stride * int64_t{sizeof(T)},
        next_b != nullptr};
    MultiplyPanel(tile, rows, cols);
    ApplySlowActivation(p.activation, Block(p.c, part.row, j, rows, cols));
  }
}

template <class Narrow>
HWY_INLINE Vector<float> LoadWidened(const Narrow* from) {
  const auto x = hn::LoadU(hn::Rebind<Narrow, Tag<float>>(), from);
  if constexpr (std::is_same_v<Narrow, float>) {
    return x;
  } else if constexpr (std::is_integral_v<Narrow>) {
    const hn::RebindToSigned<Tag<float>> whole;
    return hn::ConvertTo(Tag<float>(), hn::PromoteTo(whole, x));
  } else {
    return hn::PromoteTo(Tag<float>(), x);
  }
}

template <class Narrow>
HWY_INLINE void Promote(const void* from, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes<float>) {
    hn::StoreU(LoadWidened(static_cast<const Narrow*>(from) + i), Tag<float>(),
               to + i);
  }
}

// `count` is of whole vectors. Highway's scalars know no infinite float16.
template <class T>
void WidenPanel(DType type, const void* from, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, float> && HWY_TARGET != HWY_SCALAR) {
    if (type == DType::kFloat16)
      return Promote<hwy::float16_t>(from, to, count);
    if (type == DType::kBFloat16)
      return Promote<hwy::bfloat16_t>(from, to, count);
    return Promote<int8_t>(from, to, count);
  }
  CastElements(type, from, kDTypeOf<T>, to, count);
}

// Where the packed panel of the columns from j on has its row `front`.
template <class T>
HWY_INLINE const char* PackedAt(const Product<T>& p, int64_t front, int64_t j) {
  const int64_t stride =
      RoundUp(std::min(PanelWidth<T>(p.b.cols), p.b.cols - j), kLanes<T>);
  return reinterpret_cast<const char*>(p.packed_b) +
         (j * p.b.rows + front * stride) * SizeOf(p.packed_type);
}

// Points a tile at the panel of B that begins at (front, j), and at the next
// one if B is not packed. If there is `room`, the panel is packed or widened
// there on its first use.
template <class T>
HWY_INLINE void FindPanel(const Product<T>& p, int64_t front, int64_t j,
                          int64_t cols, T* room, bool first_use,
                          Tile<T>& tile) {
  const Matrix<const T>& b = p.b;
  const int64_t width = PanelWidth<T>(b.cols), steps = tile.in.depth;
  tile.padded = p.packed_b || room;
  tile.in.b_stride = tile.padded ? RoundUp(cols, kLanes<T>) : b.row_stride;
  tile.ahead_step = tile.in.b_stride * int64_t{sizeof(T)};
  if (!room) {
    tile.in.b = p.packed_b ? reinterpret_cast<const T*>(PackedAt(p, front, j))
                           : &b(front, j);
    tile.ahead = tile.in.b + width;
    return;
  }
  tile.in.b = room;
  tile.ahead = room + width * steps;
  if (!first_use) return;
  if (p.packed_b) {
    WidenPanel(p.packed_type, PackedAt(p, front, j), room,
               steps * tile.in.b_stride);
    return;
  }
  PackRows(Block(b, front, j, steps, cols), room, tile.in.b_stride);
  tile.ahead = b.col_stride == 1 ? &b(front, j) + width : nullptr;
  tile.ahead_step = b.row_stride * int64_t{sizeof(T)};
}

// With `lower`, tiles that lie above C's diagonal are left out.
template <class T>
void MultiplyByPanels(const Product<T>& p, const Part& part,
                      bool lower = false) {
  const int64_t depth = p.a.cols, width = PanelWidth<T>(p.b.cols);
  const int64_t rows = part.row_end - part.row;
  const bool widens = IsNarrow(p.packed_type);
  const bool pack_b =
      widens || (!p.packed_b && (p.b.col_stride != 1 || rows > kFewRows));
  const int64_t most_depth = widens && p.c.rows <= kFewRows ? kWidenedDepth
                             : p.packed_b || pack_b         ? kBlockDepth
                                                            : kUnpackedDepth;
  const int64_t block_depth =
      depth <= most_depth
          ? depth
          : RoundUp(CeilDiv(depth, CeilDiv(depth, most_depth)), 16);
  const int64_t block_cols = kBlockPanels * width;
  const bool pack_a = p.a.col_stride != 1 &&
                      p.a.col_stride * depth > kMostUnpackedSpan &&
                      part.col_end - part.col > width;
  const bool keep_b = rows > kBlockRows;
  // The room does not depend on the part, which may be another thread's.
  const Scratch<T> b_block(
      p.packed_b && !widens
          ? 0
          : std::min(depth, kBlockDepth) *
                (p.c.rows > kBlockRows
                     ? std::min(block_cols, RoundUp(p.c.cols, width))
                     : width));
  const Scratch<T> a_block(p.a.col_stride == 1 ? 0 : kBlockRows * kBlockDepth);
  if (rows <= 0) return;
  for (int64_t left = part.col; left < part.col_end; left += block_cols) {
    const int64_t right = std::min(left + block_cols, part.col_end);
    const int64_t first_row = lower ? std::max(part.row, left) : part.row;
    int64_t front = 0;
    do {
      const int64_t steps = std::min(block_depth, depth - front);
      const bool last = front + steps == depth;
      for (int64_t top = first_row; top < part.row_end; top += kBlockRows) {
        const int64_t bottom = std::min(top + kBlockRows, part.row_end);
        Matrix<const T> a = Block(p.a, top, front, bottom - top, steps);
        if (pack_a) {
          PackRows(a, a_block.data(), RoundUp(steps, 16));
          a = {a_block.data(), a.rows, steps, RoundUp(steps, 16), 1};
        }
        const int64_t end = lower ? std::min(right, bottom) : right;
        for (int64_t j = left; j < end; j += width) {
          const int64_t cols = std::min(width, right - j);
          const int64_t i = lower ? std::max(top, j) : top;
          Tile<T> tile{{a.data + (i - top) * a.row_stride, a.row_stride,
                        a.col_stride, nullptr, 0, steps},
                       ResultAt(p, i, j)};
          FindPanel(p, front, j, cols,
                    pack_b ? &b_block[keep_b * (j - left) * steps] : nullptr,
                    top == first_row || (lower && j >= top), tile);
          if (p.packed_b && (!widens || top == first_row)) {
            // After this part, a thread most likely takes the one beside it.
            const bool wraps = j + width >= end,
                       deepens = wraps && bottom == part.row_end;
            const int64_t next = !wraps            ? j + width
                                 : deepens && last ? right
                                                   : left;
            const int64_t next_front = !deepens ? front
                                       : last   ? 0
                                                : front + steps;
            tile.ahead = PackedAt(p, next_front, next < p.b.cols ? next : left);
            tile.ahead_step = width * SizeOf(p.packed_type);
          }
          if (front > 0) {
            tile.out.beta = 1;
            tile.out.bias = tile.out.row_bias = nullptr;
          }
          tile.out.relu &= last;
          tile.cold_c = true;
          MultiplyPanel(tile, bottom - i, cols);
          if (last) {
            ApplySlowActivation(p.activation,
                                Block(p.c, i, j, bottom - i, cols));
          }
        }
      }
      front += steps;
    } while (front < depth);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PANELS_INL_H_
