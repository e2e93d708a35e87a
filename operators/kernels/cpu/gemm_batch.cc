// Batches of products whose matrices are too small to fill a register tile.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/gemm_tiny.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/gemm_batch.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {
namespace {

// When the products share A, a tile takes its vectors from several of them: the
// same strip of columns from each. A strip narrower than a vector is folded, so
// that one vector holds several of its rows.
constexpr int kItems = kTileVectors;
constexpr int kHeight = TileRows(kItems);

template <class T>
using Lookup = decltype(hn::SetTableIndices(
    Tag<T>(), static_cast<const hwy::MakeSigned<T>*>(nullptr)));

// The shuffles for a strip of `width` columns.
template <class T>
struct Fold {
  explicit Fold(int strip_width)
      : width(strip_width), rows(kLanes<T> / strip_width) {
    const Tag<T> d;
    const hn::RebindToSigned<Tag<T>> di;
    const auto lane = hn::Iota(d, 0);
    const auto size = hn::Set(d, width);
    const auto row = hn::Floor(hn::Div(lane, size));
    row_of_lane = hn::IndicesFromVec(d, hn::ConvertTo(di, row));
    col_of_lane = hn::IndicesFromVec(
        d, hn::ConvertTo(di, hn::NegMulAdd(row, size, lane)));
    next_row = hn::IndicesFromVec(
        d, hn::And(hn::Iota(di, width), hn::Set(di, kLanes<T> - 1)));
  }

  int width, rows;
  Lookup<T> row_of_lane, col_of_lane, next_row;
};

template <class T>
struct SharedTile {
  const T* a;  // At each step: an element for each row, or a folded vector.
  int64_t a_step;
  const T* b[kItems];
  T* c[kItems];
  int64_t b_row, c_row, depth;
};

template <class T, int kRows>
void WholeTile(const SharedTile<T>& tile, int64_t row, int64_t col) {
  const Tag<T> d;
  Vector<T> sums[kRows][kItems];
  SetZero<T>(sums);
  const T* a = tile.a + row;
  for (int64_t left = tile.depth, at = col; left > 0;
       --left, a += tile.a_step, at += tile.b_row) {
    Vector<T> b[kItems];
    DOPPIO_UNROLL
    for (int e = 0; e < kItems; ++e) b[e] = hn::LoadU(d, tile.b[e] + at);
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vector<T> factor = hn::Set(d, a[i]);
      DOPPIO_UNROLL
      for (int e = 0; e < kItems; ++e) {
        sums[i][e] = hn::MulAdd(factor, b[e], sums[i][e]);
      }
    }
  }
  const int64_t c_row = tile.c_row;
  DOPPIO_UNROLL
  for (int e = 0; e < kItems; ++e) {
    T* c = tile.c[e] + row * c_row + col;
    DOPPIO_UNROLL
    for (int i = 0; i < kRows; ++i) hn::StoreU(sums[i][e], d, c + i * c_row);
  }
}

// `rows` of C's rows fill kFolds vectors, the last perhaps in part.
template <class T, int kFolds>
void FoldedTile(const SharedTile<T>& tile, const Fold<T>& fold, const T* a,
                int64_t row, int64_t rows, int64_t col) {
  const FirstLanes<T> strip(fold.width);
  Vector<T> sums[kFolds][kItems];
  SetZero<T>(sums);
  for (int64_t left = tile.depth, at = col; left > 0;
       --left, a += kFolds * kLanes<T>, at += tile.b_row) {
    Vector<T> b[kItems];
    DOPPIO_UNROLL
    for (int e = 0; e < kItems; ++e) {
      b[e] = hn::TableLookupLanes(strip.Load(tile.b[e] + at), fold.col_of_lane);
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kFolds; ++i) {
      const Vector<T> factors = LoadOnce(AllLanes<T>(), a + i * kLanes<T>);
      DOPPIO_UNROLL
      for (int e = 0; e < kItems; ++e) {
        sums[i][e] = hn::MulAdd(factors, b[e], sums[i][e]);
      }
    }
  }
  const int64_t c_row = tile.c_row, each = fold.rows;
  const int64_t last_rows = rows - (kFolds - 1) * each;
  if (c_row == fold.width) {
    const FirstLanes<T> full(each * c_row), last(last_rows * c_row);
    DOPPIO_UNROLL
    for (int e = 0; e < kItems; ++e) {
      T* c = tile.c[e] + row * c_row;
      DOPPIO_UNROLL
      for (int i = 0; i < kFolds; ++i) {
        const auto& lanes = i + 1 < kFolds ? full : last;
        lanes.Store(sums[i][e], c + i * each * c_row);
      }
    }
    return;
  }
  const Lookup<T> next_row = fold.next_row;
  int64_t at = row * c_row + col;
  DOPPIO_UNROLL
  for (int i = 0; i < kFolds; ++i) {
    for (int64_t r = i + 1 < kFolds ? each : last_rows; r > 0; --r) {
      DOPPIO_UNROLL
      for (int e = 0; e < kItems; ++e) {
        strip.Store(sums[i][e], tile.c[e] + at);
        sums[i][e] = hn::TableLookupLanes(sums[i][e], next_row);
      }
      at += c_row;
    }
  }
}

template <class T, int... kAt>
constexpr auto SharedTiles(std::integer_sequence<int, kAt...>) {
  return std::pair(std::array{&WholeTile<T, kAt + 1>...},
                   std::array{&FoldedTile<T, kAt + 1>...});
}

// C[e] = A B[e] for e in [begin, end). The rows of B and C are contiguous.
template <class T>
void MultiplySharedA(const Product<T>& p, const Batch& batch, int64_t begin,
                     int64_t end) {
  static constexpr auto kTiles =
      SharedTiles<T>(std::make_integer_sequence<int, kHeight>());
  const int64_t rows = p.c.rows, depth = p.a.cols;
  const int64_t rest = p.c.cols % kLanes<T>, whole = p.c.cols - rest;
  const Fold<T> fold(rest ? rest : kLanes<T>);
  const int64_t folds = rest ? CeilDiv(rows, fold.rows) : 0;
  const int64_t folded_size = folds * depth * kLanes<T>;
  const int64_t stride = p.a.row_stride == 1 ? 0 : RoundUp(rows, kLanes<T>);
  const Scratch<T> scratch(folded_size + depth * stride);
  SharedTile<T> tile{p.a.data,       p.a.col_stride, {},   {},
                     p.b.row_stride, p.c.row_stride, depth};
  if (stride) {
    PackRows(p.a.t(), &scratch[folded_size], stride);
    tile.a = &scratch[folded_size];
    tile.a_step = stride;
  }
  for (int64_t first = 0, now; first < folds; first += now) {
    now = NextHeight(folds - first, kHeight);
    for (int64_t i = 0; i < now; ++i) {
      const int64_t row = (first + i) * fold.rows;
      const FirstLanes<T> lanes(std::min<int64_t>(fold.rows, rows - row));
      for (int64_t k = 0; k < depth; ++k) {
        const Vector<T> a = lanes.Load(tile.a + k * tile.a_step + row);
        hn::Store(hn::TableLookupLanes(a, fold.row_of_lane), Tag<T>(),
                  &scratch[(first * depth + k * now + i) * kLanes<T>]);
      }
    }
  }
  for (int64_t item = begin; item < end; item += kItems) {
    for (int e = 0; e < kItems; ++e) {
      // The last product stands in for those that are missing.
      const int64_t at = std::min(item + e, end - 1);
      tile.b[e] = p.b.data + at * batch.b_step;
      tile.c[e] = p.c.data + at * batch.c_step;
    }
    for (int64_t row = 0, now; whole > 0 && row < rows; row += now) {
      now = NextHeight(rows - row, kHeight);
      for (int64_t col = 0; col < whole; col += kLanes<T>) {
        kTiles.first[now - 1](tile, row, col);
      }
    }
    for (int64_t first = 0, now; first < folds; first += now) {
      now = NextHeight(folds - first, kHeight);
      const int64_t row = first * fold.rows;
      kTiles.second[now - 1](tile, fold, &scratch[first * depth * kLanes<T>],
                             row, std::min(now * fold.rows, rows - row), whole);
    }
  }
}

template <class T>
bool SuitsSharedTiles(const Product<T>& p, const Batch& batch) {
  constexpr int64_t kMostElementsOfA = 4096;  // Folded, it must stay in cache.
  return batch.a_step == 0 && batch.count >= kItems &&
         p.c.cols < 3 * kLanes<T> && p.c.cols != kTileVectors * kLanes<T> &&
         p.a.rows * p.a.cols <= kMostElementsOfA && p.b.col_stride == 1 &&
         p.c.col_stride == 1 && p.alpha == 1 && p.beta == 0 && !p.bias &&
         !p.row_bias && p.activation == Activation::kNone;
}

// Sets `count` matrices side by side, in a layout like theirs. `to` has room
// for one vector more.
template <class T>
Matrix<const T> SideBySide(const Matrix<const T>& m, int64_t step,
                           int64_t count, T* to) {
  const int64_t cols = m.cols * count;
  if (m.col_stride != 1) {
    const int64_t stride = RoundUp(m.rows, kLanes<T>);
    for (int64_t e = 0; e < count; ++e) {
      Matrix<const T> from = m.t();
      from.data += e * step;
      PackRows(from, to + e * m.cols * stride, stride);
    }
    return {to, m.rows, cols, 1, stride};
  }
  const int64_t stride = RoundUp(cols, kLanes<T>) + kLanes<T>;
  for (int64_t e = 0; e < count; ++e) {
    Matrix<const T> from = m;
    from.data += e * step;
    PackRows(from, to + e * m.cols, stride);
  }
  return {to, m.rows, cols, stride, 1};
}

// C = beta C + alpha times the sum of A[e] B[e] over [begin, end). Shallow
// products are joined along their depth.
template <class T>
void SumProducts(const Context& ctx, Product<T> p, const Batch& batch,
                 int64_t begin, int64_t end) {
  constexpr int64_t kJoinedDepth = 256;
  const Matrix<const T> a = p.a, b = p.b;
  const int64_t group = std::max<int64_t>(1, kJoinedDepth / a.cols);
  const int64_t room = group > 1 ? kJoinedDepth + kLanes<T> : 0;
  const Scratch<T> joined_a(room * RoundUp(a.rows, kLanes<T>));
  const Scratch<T> joined_b(room * RoundUp(b.cols, kLanes<T>));
  for (int64_t e = begin; e < end; e += group, p.beta = 1) {
    p.a = a;
    p.b = b;
    p.a.data += e * batch.a_step;
    p.b.data += e * batch.b_step;
    if (const int64_t count = std::min(group, end - e); count > 1) {
      p.a = SideBySide(p.a, batch.a_step, count, joined_a.data());
      p.b = SideBySide(p.b.t(), batch.b_step, count, joined_b.data()).t();
    }
    cpu::Gemm(ctx, p);
  }
}

template <class T>
double Nanoseconds(const Product<T>& p) {
  const double size = p.c.rows * p.c.cols;
  return (size * p.a.cols / 5 + size + p.a.cols * p.c.cols) / kLanes<T>;
}

// Each thread sums its share of the batch apart, unless C is large enough to be
// shared out itself.
template <class T>
void MultiplyAndSum(const Context& ctx, const Product<T>& p,
                    const Batch& batch) {
  constexpr int64_t kLargeOutput = 1 << 16;
  const int64_t rows = p.c.rows, cols = p.c.cols;
  Product<T> finish = p;
  finish.a.cols = finish.b.rows = 0;
  if (batch.count == 0 || p.a.cols == 0) return cpu::Gemm(ctx, finish);
  const double nanoseconds = batch.count * Nanoseconds(p);
  const int64_t shares =
      rows * cols >= kLargeOutput || nanoseconds < kLeastParallelNanoseconds
          ? 1
          : std::min<int64_t>(ctx.threads, batch.count);
  const int64_t size = RoundUp(rows * cols, 16);
  const Scratch<T> others((shares - 1) * size);
  ParallelFor(ctx, shares, nanoseconds / shares, [&](int64_t s, int64_t end) {
    for (; s < end; ++s) {
      const Team share{static_cast<int>(s), static_cast<int>(shares)};
      Product<T> part{p.a, p.b, p.c, p.alpha, p.beta};
      if (s > 0) {
        part.c = {&others[(s - 1) * size], rows, cols};
        part.beta = 0;
      }
      SumProducts(shares > 1 ? ctx.OneThread() : ctx, part, batch,
                  share.Begin(batch.count), share.End(batch.count));
    }
  });
  for (int64_t s = 1; s < shares; ++s) {
    const Matrix<T> share{&others[(s - 1) * size], rows, cols};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) p.c(i, j) += share(i, j);
    }
  }
  finish.beta = 1;
  if (p.bias || p.row_bias || p.activation != Activation::kNone) {
    cpu::Gemm(ctx, finish);
  }
}

// Stacks the batch's matrices below each other, if they lie so in memory.
template <class T>
bool Stack(Matrix<T>& m, int64_t count, int64_t step) {
  if (m.rows == 1) m.row_stride = step;
  const bool fits =
      step == m.rows * m.row_stride && (m.row_stride == 1 || m.col_stride == 1);
  m.rows *= count;
  return fits;
}

// The batch as a product that is taller, wider or deeper, if it is one.
template <class T>
std::optional<Product<T>> AsOneProduct(Product<T> p, const Batch& batch) {
  const auto beside = [&](auto& m, int64_t step) {
    m = m.t();
    const bool fits = Stack(m, batch.count, step);
    m = m.t();
    return fits;
  };
  bool fits = false;
  if (batch.c_step == 0) {
    fits = beside(p.a, batch.a_step) && Stack(p.b, batch.count, batch.b_step);
  } else if (batch.b_step == 0) {
    fits = !p.row_bias && Stack(p.a, batch.count, batch.a_step) &&
           Stack(p.c, batch.count, batch.c_step);
  } else if (batch.a_step == 0) {
    fits = !p.bias && beside(p.b, batch.b_step) && beside(p.c, batch.c_step);
  }
  return fits ? std::optional(p) : std::nullopt;
}

template <class T>
void MultiplyBatch(const Context& ctx, const Product<T>& p,
                   const Batch& batch) {
  if (p.c.rows == 0 || p.c.cols == 0) return;
  if (const std::optional<Product<T>> whole = AsOneProduct(p, batch)) {
    Product<T> flipped = *whole;
    flipped.a = whole->b.t();
    flipped.b = whole->a.t();
    flipped.c = whole->c.t();
    if (TryTinyGemm(ctx, *whole) || TryTinyGemm(ctx, flipped)) return;
    return cpu::Gemm(ctx, *whole);
  }
  if (batch.c_step == 0) return MultiplyAndSum(ctx, p, batch);
  if constexpr (kLanes<T> > 1) {
    if (SuitsSharedTiles(p, batch)) {
      return ParallelFor(ctx, CeilDiv(batch.count, kItems),
                         kItems * Nanoseconds(p),
                         [&](int64_t begin, int64_t end) {
                           MultiplySharedA(p, batch, begin * kItems,
                                           std::min(end * kItems, batch.count));
                         });
    }
  }
  if (!TryTinyGemm(ctx, p, batch)) internal::GemmEach(ctx, p, batch);
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void cpu::BatchGemm(const Context& ctx, const Product<T>& first,
                    const Batch& batch) {
  DOPPIO_DISPATCH(ctx, gemm::MultiplyBatch<T>)(ctx, first, batch);
}

template void cpu::BatchGemm(const Context&, const Product<float>&,
                             const Batch&);
template void cpu::BatchGemm(const Context&, const Product<double>&,
                             const Batch&);

}  // namespace doppio::kernels
#endif
