// A large matrix is cut into panels of columns. A thread packs the next panel,
// applies each earlier one to it as soon as that is finished, and then factors
// it by halves. So while one thread chooses pivots, the others multiply.

#include "doppio/operators/kernels/lu.h"

#include <algorithm>
#include <complex>

#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/gemm_in_cache.h"
#include "doppio/operators/kernels/lu_rows.h"
#include "doppio/operators/kernels/progress.h"

namespace doppio::kernels {
namespace {

constexpr int64_t kLeaf = internal::kLuLeaf;

template <class T>
constexpr int64_t kWidth = 64 / kPartsOf<T>;

// One thread's work on row-major blocks of at most two panels' width.
template <class T>
struct Eliminator {
  // X becomes L^-1 X, for a unit lower triangle L with X's row stride.
  [[gnu::noinline]] void Solve(const Matrix<T>& l, const Matrix<T>& x) const {
    if (x.rows > kLeaf) {
      const int64_t half = RoundUp(x.rows / 2, kLeaf);
      Eliminate(Block(l, 0, 0, x.rows, half), x);
      return Solve(Corner(l, half, half), Corner(x, half, 0));
    }
    if constexpr (kIsComplex<T>) {
      for (int64_t i = 1; i < x.rows; ++i) {
        ColumnKernelsFor<T>(ctx).add(Block(x, 0, 0, i, x.cols).t(), -1,
                                     &l(i, 0), &x(i, 0));
      }
    } else {
      internal::EliminateRows(ctx, x.rows, x.cols, x.row_stride, l.data,
                              x.data);
    }
  }

  // Applies some columns of L, from their diagonal down, to the same rows of X.
  [[gnu::noinline]] void Eliminate(const Matrix<T>& l,
                                   const Matrix<T>& x) const {
    const Matrix<T> top = Block(x, 0, 0, l.cols, x.cols);
    Solve(Block(l, 0, 0, l.cols, l.cols), top);
    Matrix<const RealOf<T>> factor = AsReal<const T>(top);
    if constexpr (kIsComplex<T>)
      factor = AsRealFactor<T>(ctx, top, {}, room.data);
    GemmInCache<RealOf<T>>(ctx, {AsReal(Corner(l, l.cols, 0)), factor,
                                 AsReal(Corner(x, l.cols, 0)), -1, 1});
  }

  // Factors the columns [begin, end) of A, from row `begin` down.
  [[gnu::noinline]] void Factor(const Matrix<T>& a, int64_t begin, int64_t end,
                                int64_t* swaps) const {
    if (end - begin > 2 * kLeaf) {
      const int64_t middle = begin + RoundUp((end - begin) / 2, kLeaf);
      const int64_t rows = a.rows - begin;
      Factor(a, begin, middle, swaps);
      Eliminate(Block(a, begin, begin, rows, middle - begin),
                Block(a, begin, middle, rows, end - middle));
      Factor(a, middle, end, swaps);
    } else if constexpr (kIsComplex<T>) {
      FactorComplexColumns(a, begin, end, swaps);
    } else {
      internal::FactorColumns(ctx, a, begin, end, room, swaps);
    }
  }

  // FactorColumns for complex numbers. Each column takes the earlier ones at
  // once.
  void FactorComplexColumns(const Matrix<T>& a, int64_t begin, int64_t end,
                            int64_t* swaps) const {
    const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
    const int64_t rows = a.rows - begin, cols = end - begin;
    const Matrix<T> own = Block(a, begin, begin, rows, cols);
    const Matrix<T> copy = Block(room, 0, 0, rows, cols);
    CopyMatrix<T>(ctx, own, copy);
    for (int64_t k = 0; k < cols; ++k) {
      T* const column = &copy(0, k);
      for (int64_t j = 0; j < k; ++j) {
        for (int64_t i = j + 1; i < k; ++i)
          column[i] = NegMulAdd(copy(i, j), column[j], column[i]);
      }
      kernels.add(Block(copy, k, 0, rows - k, k), -1, column, column + k);
      const int64_t row = k + kernels.largest_at(rows - k, column + k);
      swaps[begin + k] = begin + row;
      if (row != k) {
        for (int64_t j = 0; j < cols; ++j) std::swap(copy(k, j), copy(row, j));
        SwapRows(&a(begin + k, 0), &a(begin + row, 0), a.cols);
      }
      kernels.scale(rows - k - 1, Reciprocal(column[k]), false, column + k + 1,
                    column + k + 1);
    }
    CopyMatrix<T>(ctx, copy, own);
  }

  const Context& ctx;
  // For a leaf's columns, or for a split block of complex numbers.
  Matrix<T> room;
};

}  // namespace

template <class T>
void FactorLu(const Context& ctx, int64_t n, T* a, int64_t* swaps) {
  constexpr int64_t kPanel = kWidth<T>;
  const int64_t count = CeilDiv(n, kPanel);
  const int64_t threads = std::clamp<int64_t>(count / 2, 1, ctx.threads);
  const Columns<T> rooms(
      kIsComplex<T> ? std::max(n, kPanel * kPanel / kLeaf) : n,
      threads * 2 * kLeaf);
  const auto eliminator = [&](int thread) {
    return Eliminator<T>{ctx, Corner<T>(rooms, 0, thread * 2 * kLeaf)};
  };
  if (count <= 2) return eliminator(0).Factor({a, n, n}, 0, n, swaps);

  const Scratch<T> packed(count * n * kPanel);
  const auto columns_of = [&](int64_t p) {
    return Matrix<T>{a + p * kPanel, n, std::min(kPanel, n - p * kPanel), n};
  };
  const auto panel_of = [&](int64_t p) {
    return Matrix<T>{&packed[p * n * kPanel], n, columns_of(p).cols, kPanel};
  };
  const auto swap_rows = [&](const Matrix<T>& panel, int64_t i, int64_t end) {
    for (; i < end; ++i) {
      if (swaps[i] != i)
        SwapRows(&panel(i, 0), &panel(swaps[i], 0), panel.cols);
    }
  };
  Progress finished;
  ForPanelsInTurn(ctx, threads, count, [&](int64_t p, int thread) {
    const Matrix<T> panel = panel_of(p);
    CopyMatrix<T>(ctx, columns_of(p), panel);
    for (int64_t q = 0; q < p; ++q) {
      finished.Await(q + 1);
      swap_rows(panel, q * kPanel, (q + 1) * kPanel);
      eliminator(thread).Eliminate(Corner(panel_of(q), q * kPanel, 0),
                                   Corner(panel, q * kPanel, 0));
    }
    const int64_t top = p * kPanel;
    eliminator(thread).Factor(Corner(panel, top, 0), 0, panel.cols,
                              swaps + top);
    for (int64_t j = 0; j < panel.cols; ++j) swaps[top + j] += top;
    finished.Reach(p + 1);
  });
  ForPanelsInTurn(ctx, threads, count, [&](int64_t p, int /*thread*/) {
    swap_rows(panel_of(p), (p + 1) * kPanel, n);
    CopyMatrix<T>(ctx, panel_of(p), columns_of(p));
  });
}

#define DOPPIO_INSTANTIATE(T) template decltype(FactorLu<T>) FactorLu<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
