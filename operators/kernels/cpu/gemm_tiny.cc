// Products whose B is so small that its rows stay in registers. Several rows of
// C share a vector: lane (i, j) of a tile adds A(i, k) B(k, j) for each k, and
// each factor is a shuffle of one load. Nothing is packed, so one product of
// 6 by 6 matrices takes about as long as calling it.

#include <algorithm>
#include <array>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm_tiny.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/gemm_tiny.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

template <class T>
using LaneTag = hn::RebindToSigned<Tag<T>>;

// By the width of a row: each lane's row and column, and the rows in a vector.
template <class T>
struct LaneGrid {
  constexpr LaneGrid() {
    for (int width = 1; width <= kTiny; ++width) {
      rows_in_vector[width] = kLanes<T> / width;
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        for (int stride = 0; stride <= kTiny; ++stride) {
          rows[width][stride][lane] = lane / width * stride;
          cols[width][stride][lane] = lane % width * stride;
        }
      }
    }
  }

  // Each is multiplied by a stride.
  int8_t rows[kTiny + 1][kTiny + 1][kLanes<T>] = {};
  int8_t cols[kTiny + 1][kTiny + 1][kLanes<T>] = {};
  int rows_in_vector[kTiny + 1] = {};
};
template <class T>
constexpr LaneGrid<T> kGrid;

template <class T>
HWY_INLINE auto LoadLaneNumbers(const int8_t* numbers) {
  const auto words =
      hn::PromoteTo(hn::Rebind<int32_t, Tag<T>>(),
                    hn::LoadU(hn::Rebind<int8_t, Tag<T>>(), numbers));
  if constexpr (sizeof(T) == 4) {
    return words;
  } else {
    return hn::PromoteTo(LaneTag<T>(), words);
  }
}

// A shuffle for lane numbers that may run past the vector, and then wrap.
template <class T>
HWY_INLINE auto Shuffle(hn::Vec<LaneTag<T>> lanes) {
  return hn::IndicesFromVec(
      Tag<T>(), hn::And(lanes, hn::Set(LaneTag<T>(), kLanes<T> - 1)));
}

// In the place of FirstLanes.
template <class T>
struct Unmasked {
  HWY_INLINE Vector<T> Load(const T* from) const {
    return hn::LoadU(Tag<T>(), from);
  }
  HWY_INLINE void Store(Vector<T> v, T* to) const {
    hn::StoreU(v, Tag<T>(), to);
  }
};

// Each row of B, once for each row of a tile.
template <class T, int kDepth>
class RowsOfB {
 public:
  HWY_INLINE explicit RowsOfB(const Matrix<const T>& b)
      : row_stride_(b.row_stride),
        span_((b.cols - 1) * b.col_stride + 1),
        offsets_(LoadLaneNumbers<T>(
            kGrid<T>.cols[b.cols][b.cols > 1 ? b.col_stride : 0])),
        shuffle_(Shuffle<T>(offsets_)),
        first_(std::min<int64_t>(span_, kLanes<T>)) {}

  HWY_INLINE void Load(const T* b, Vector<T> (&rows)[kDepth]) const {
    DOPPIO_UNROLL
    for (int k = 0; k < kDepth; ++k)
      rows[k] =
          hn::TableLookupLanes(first_.Load(b + k * row_stride_), shuffle_);
    // A row of a transposed B may lie in several vectors.
    for (int64_t at = kLanes<T>; at < span_; at += kLanes<T>) {
      const FirstLanes<T> part(std::min<int64_t>(span_ - at, kLanes<T>));
      const auto is_there = hn::RebindMask(
          Tag<T>(), hn::Gt(offsets_, hn::Set(LaneTag<T>(), at - 1)));
      DOPPIO_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const Vector<T> more = part.Load(b + k * row_stride_ + at);
        rows[k] = hn::IfThenElse(is_there, hn::TableLookupLanes(more, shuffle_),
                                 rows[k]);
      }
    }
  }

 private:
  int64_t row_stride_, span_;
  hn::Vec<LaneTag<T>> offsets_;
  decltype(Shuffle<T>(offsets_)) shuffle_;
  FirstLanes<T> first_;
};

// With kByRows, a tile's rows of A lie end to end, and one load has them all.
// Otherwise A has at most a vector of rows, and each column is one load.
template <class T, int kDepth, bool kByRows>
void MultiplyTiles(const Product<T>& p, const Batch& batch) {
  const LaneTag<T> di;
  const int64_t m = p.c.rows, n = p.c.cols, a_col = p.a.col_stride;
  const int64_t height =
      kGrid<T>.rows_in_vector[kByRows && kDepth > n ? kDepth : n];
  int64_t last = m;  // The rows of the last tile.
  if (last > 4 * height) last = (m - 1) % height + 1;
  while (last > height) last -= height;
  const FirstLanes<T> whole_a(kByRows ? height * kDepth : m),
      last_a(kByRows ? last * kDepth : m), whole_c(height * n),
      last_c(last * n);
  const int64_t narrowest = kByRows ? std::min<int64_t>(n, kDepth) : n;
  const auto first_rows =
      LoadLaneNumbers<T>(kGrid<T>.rows[n][kByRows ? kDepth : 1]);
  const RowsOfB<T, kDepth> b_rows(p.b);
  const Batch steps = batch;  // Copies, which the stores cannot alias.
  const T *a = p.a.data, *b = p.b.data;
  T* c = p.c.data;
  Vector<T> rows[kDepth], columns[kDepth];
  const auto tile = [&](int64_t row, const auto& of_a,
                        const auto& of_c) HWY_ATTR {
    if (kByRows) columns[0] = of_a.Load(a + row * kDepth);
    Vector<T> sum = hn::Zero(Tag<T>());
    DOPPIO_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const auto lanes = hn::Add(first_rows, hn::Set(di, kByRows ? k : row));
      sum = hn::MulAdd(
          hn::TableLookupLanes(columns[kByRows ? 0 : k], Shuffle<T>(lanes)),
          rows[k], sum);
    }
    of_c.Store(sum, c + row * n);
  };
  b_rows.Load(b, rows);
  for (int64_t left = steps.count;;) {
    DOPPIO_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      if (!kByRows) columns[k] = whole_a.Load(a + k * a_col);
    }
    int64_t row = 0;
    // Masks cost a fifth of a tile. What spills over is written again later.
    for (; (m - row) * narrowest >= kLanes<T> && row < m - last; row += height)
      tile(row, Unmasked<T>(), Unmasked<T>());
    for (; row < m - last; row += height) tile(row, whole_a, whole_c);
    tile(m - last, last_a, last_c);
    if (--left == 0) return;
    a += steps.a_step;
    c += steps.c_step;
    if (steps.b_step != 0) b_rows.Load(b += steps.b_step, rows);
  }
}

template <class T, int... kAt>
constexpr auto TinyKernels(std::integer_sequence<int, kAt...>) {
  return std::array{std::array{&MultiplyTiles<T, kAt + 1, false>...},
                    std::array{&MultiplyTiles<T, kAt + 1, true>...}};
}

template <class T>
bool MultiplyTiny(const Context& ctx, const Product<T>& p, const Batch& batch) {
  if constexpr (kLanes<T> < 4) {
    return false;
  } else {
    static constexpr auto kKernels = TinyKernels<T>(
        std::make_integer_sequence<int, std::min(kTiny, kLanes<T>)>());
    const int64_t m = p.c.rows, n = p.c.cols, depth = p.a.cols;
    const int64_t widest = std::max(n, depth);
    const bool by_rows = (p.a.col_stride == 1 || depth == 1) &&
                         (p.a.row_stride == depth || m == 1);
    if (widest > kLanes<T>) return false;
    if (!by_rows && (p.a.row_stride != 1 || m > kLanes<T>)) return false;
    // With one row to a tile, a tall product does better by broadcasts.
    if (2 * widest > kLanes<T> && m > 2 * kTiny) return false;
    const auto kernel = kKernels[by_rows][depth - 1];
    const double nanoseconds = 2 + 0.25 / kLanes<T> * (m * widest + n) * depth;
    if (!WorthThreads(ctx, nanoseconds * batch.count)) {
      kernel(p, batch);
      return true;
    }
    // The threads share the products, or else the rows of the only one.
    ParallelTeam(ctx, nanoseconds * batch.count, [&](const Team& team) {
      const int64_t count = batch.count > 1 ? batch.count : m;
      const int64_t first = team.Begin(count), share = team.End(count) - first;
      Product<T> part = p;
      Batch some = batch;
      if (batch.count > 1) {
        part = NestedBatch{{batch}}.At(p, first, 0);
        some.count = share;
      } else {
        part.a.data += first * p.a.row_stride;
        part.c.data += first * n;
        part.c.rows = share;
      }
      if (share > 0) kernel(part, some);
    });
    return true;
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
bool internal::TinyGemm(const Context& ctx, const Product<T>& first,
                        const Batch& batch) {
  return DOPPIO_DISPATCH(ctx, gemm::MultiplyTiny<T>)(ctx, first, batch);
}

template bool internal::TinyGemm(const Context&, const Product<float>&,
                                 const Batch&);
template bool internal::TinyGemm(const Context&, const Product<double>&,
                                 const Batch&);

}  // namespace doppio::kernels
#endif
