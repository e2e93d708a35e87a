// LU factorization with partial pivoting, by halves, so that nearly all of its
// work is in matrix products, and the solves that follow it.

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/lu_condition.h"
#include "doppio/operators/kernels/lu_lanes.h"
#include "doppio/operators/kernels/lu_rows.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {
namespace {

template <class T>
RealOf<T> SizeOfEntry(T x) {
  return std::abs(std::real(x)) + std::abs(std::imag(x));
}

template <class T>
void SwapRows(T* __restrict x, T* __restrict y, int64_t count) {
#pragma omp simd
  for (int64_t j = 0; j < count; ++j) std::swap(x[j], y[j]);
}

// P A = L U in A's place. L's diagonal of ones is not stored.
template <class T>
struct Lu {
  static constexpr int64_t kLeaf = internal::kLuLeaf;

  const Context& ctx;
  int64_t n;
  T* a;
  int64_t* swaps;  // Row i changed places with row swaps[i].
  T* columns;      // Room for 2 * kLeaf of them.
  T* ones;         // L's diagonal.

  T& At(int64_t i, int64_t j) const { return a[i * n + j]; }

  static void Subtract(T factor, const T* __restrict x, int64_t count,
                       T* __restrict y) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) y[j] -= factor * x[j];
  }

  // Row i -= A[i, k] * row k for k in [first, last), in the columns [begin,
  // end).
  void Eliminate(int64_t i, int64_t first, int64_t last, int64_t begin,
                 int64_t end) const {
    for (int64_t k = first; k < last; ++k) {
      Subtract(At(i, k), &At(k, begin), end - begin, &At(i, begin));
    }
  }

  // The same for the rows [top, bottom) and the pivots [first, top).
  void EliminateBlock(int64_t first, int64_t top, int64_t bottom, int64_t begin,
                      int64_t end) const {
    if constexpr (kIsComplex<T>) {
      for (int64_t i = top; i < bottom; ++i)
        Eliminate(i, first, top, begin, end);
    } else {
      // A shallow product is not worth moving its rows to other cores and back.
      cpu::Gemm<T>(top - first > 8 * kLeaf ? ctx : ctx.OneThread(),
                   {.a = {&At(top, first), bottom - top, top - first, n, 1},
                    .b = {&At(first, begin), top - first, end - begin, n, 1},
                    .c = {&At(top, begin), bottom - top, end - begin, n, 1},
                    .alpha = -1,
                    .beta = 1});
    }
  }

  static int64_t Middle(int64_t begin, int64_t end) {
    return begin + RoundUp((end - begin) / 2, kLeaf);
  }

  // Makes U in the rows [top, bottom) and the columns [begin, end).
  void SolveRows(int64_t top, int64_t bottom, int64_t begin,
                 int64_t end) const {
    if (bottom - top > kLeaf) {
      const int64_t middle = Middle(top, bottom);
      SolveRows(top, middle, begin, end);
      EliminateBlock(top, middle, bottom, begin, end);
      return SolveRows(middle, bottom, begin, end);
    }
    if constexpr (kIsComplex<T>) {
      for (int64_t i = top + 1; i < bottom; ++i)
        Eliminate(i, top, i, begin, end);
    } else {
      internal::EliminateRows(ctx, bottom - top, end - begin, n, &At(top, top),
                              &At(top, begin));
    }
  }

  // Factors the columns [begin, end). A pivot of zero leaves NaN behind it.
  void Factor(int64_t begin, int64_t end) const {
    if (end - begin > 2 * kLeaf) {
      const int64_t middle = Middle(begin, end);
      Factor(begin, middle);
      SolveRows(begin, middle, middle, end);
      EliminateBlock(begin, middle, n, middle, end);
      Factor(middle, end);
    } else if constexpr (kIsComplex<T>) {
      FactorLeaf(begin, end);
    } else {
      internal::FactorColumns(ctx, n, begin, end, a, swaps);
    }
  }

  // The same for a few complex columns, in a copy where each is contiguous.
  void FactorLeaf(int64_t begin, int64_t end) const {
    const int64_t rows = n - begin, cols = end - begin;
    const Matrix<T> copy{columns, rows, cols, 1, rows};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) copy(i, j) = At(begin + i, begin + j);
    }
    for (int64_t k = 0; k < cols; ++k) {
      T* const column = &copy(k, k);
      const int64_t row = k + Largest(column, rows - k);
      swaps[begin + k] = begin + row;
      if (row != k) {
        for (int64_t j = 0; j < cols; ++j) std::swap(copy(k, j), copy(row, j));
        SwapRows(&At(begin + k, 0), &At(begin + row, 0), n);
      }
      const T pivot = column[0];
#pragma omp simd
      for (int64_t i = 1; i < rows - k; ++i) column[i] /= pivot;
      for (int64_t j = k + 1; j < cols; ++j) {
        Subtract(copy(k, j), column + 1, rows - k - 1, &copy(k + 1, j));
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) At(begin + i, begin + j) = copy(i, j);
    }
  }

  static int64_t Largest(const T* x, int64_t count) {
    return std::ranges::max_element(
               x, x + count, {}, [](T entry) { return SizeOfEntry(entry); }) -
           x;
  }

  // X becomes (L U)^-1 X or (L U)^-H X.
  void Substitute(bool adjoint, int64_t m, T* x) const {
    const auto swap_diagonal = [&] {
      for (int64_t k = 0; k < n; ++k) std::swap(At(k, k), ones[k]);
    };
    for (const bool lower : {!adjoint, adjoint}) {
      if (lower) swap_diagonal();
      cpu::TriangularSolve(ctx, {.n = n, .m = m}, {lower, adjoint}, a, x, x);
      if (lower) swap_diagonal();
    }
  }

  // X becomes A^-1 X or A^-H X.
  void Solve(bool adjoint, int64_t m, T* x) const {
    const auto swap_rows = [&](int64_t k) {
      if (swaps[k] != k) SwapRows(x + k * m, x + swaps[k] * m, m);
    };
    for (int64_t k = 0; !adjoint && k < n; ++k) swap_rows(k);
    Substitute(adjoint, m, x);
    for (int64_t k = n - 1; adjoint && k >= 0; --k) swap_rows(k);
  }

  // The test of lu_condition.h.
  bool IsRegular() const {
    T *const x = columns, *const y = columns + n;
    for (int64_t i = 0; i < n; ++i) x[i] = ProbeEntry(i);
    Substitute(false, 1, x);
    const RealOf<T> largest = SizeOfEntry(x[Largest(x, n)]);
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] /= largest;
    Substitute(true, 1, y);
    return ExceedsNoise(ctx, n, a, x, y);
  }
};

template <class T>
void ScaleRows(int64_t n, int64_t m, const RealOf<T>* scales, T* x) {
  for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
    for (int64_t j = 0; j < m; ++j) x[i * m + j] *= scales[i];
  }
}

// R = A X or A^H X.
template <class T>
void Multiply(const Context& ctx, int64_t n, int64_t m, bool adjoint,
              const T* a, const T* x, T* r) {
  const Matrix<const T> whole = {a, n, n}, left = adjoint ? whole.t() : whole;
  if constexpr (kIsComplex<T>) {
    ComplexGemm<RealOf<T>>(ctx, left, adjoint, {x, n, m}, false, {r, n, m});
  } else {
    cpu::Gemm<T>(ctx, {.a = left, .b = {x, n, m}, .c = {r, n, m}});
  }
}

// Solves the systems [begin, end).
template <class T>
void SolveRange(const Context& ctx, const Systems& s, bool adjoint,
                int64_t begin, int64_t end, const T* a, const T* b, T* all_x,
                int32_t* info) {
  const int64_t n = s.n, m = s.m;
  const Scratch<T> factors(n * n), ones(n), columns(2 * Lu<T>::kLeaf * n),
      residual(n * m);
  const Scratch<RealOf<T>> row_scales(n), column_scales(n);
  const Scratch<int64_t> swaps(n);
  const Lu<T> lu{ctx,        n, factors.data(), swaps.data(), columns.data(),
                 ones.data()};
  std::fill_n(ones.data(), n, T(1));
  const T* factored = nullptr;
  bool scaled = false, regular = false;
  const auto solve = [&](T* x) {
    if (scaled)
      ScaleRows(n, m, (adjoint ? column_scales : row_scales).data(), x);
    lu.Solve(adjoint, m, x);
    if (scaled)
      ScaleRows(n, m, (adjoint ? row_scales : column_scales).data(), x);
  };
  for (int64_t i = begin; i < end; ++i) {
    if (const T* matrix = a + s.AOffset(i); matrix != factored) {
      scaled = Equilibrate(ctx, n, matrix, factors.data(), row_scales.data(),
                           column_scales.data());
      lu.Factor(0, n);
      regular = lu.IsRegular();
      factored = matrix;
    }
    T* const x = all_x + s.XOffset(i);
    const T* const own_b = b ? b + s.BOffset(i) : nullptr;
    if (b) {
      std::copy_n(own_b, n * m, x);
    } else {
      std::fill_n(x, n * m, T(0));
      for (int64_t k = 0; k < m; ++k) x[k * m + k] = 1;
    }
    solve(x);
    if (!regular) {
      internal::RejectSystem(s, i, a, all_x, info);
    } else if (scaled && m > 0) {
      Multiply(ctx, n, m, adjoint, factored, x, residual.data());
      for (int64_t e = 0; e < n * m; ++e)
        residual[e] = (b ? own_b[e] : T(e % (m + 1) == 0)) - residual[e];
      solve(residual.data());
      for (int64_t e = 0; e < n * m; ++e) {
        if (std::isfinite(SizeOfEntry(residual[e]))) x[e] += residual[e];
      }
    }
  }
}

}  // namespace

template <class T>
void internal::RejectSystem(const Systems& s, int64_t system, const T* a, T* x,
                            int32_t* info) {
  const T* const matrix = a + s.AOffset(system);
  const bool finite = std::all_of(matrix, matrix + s.n * s.n, [](T entry) {
    return std::isfinite(SizeOfEntry(entry));
  });
  if (!finite) return;
  if (!info) FailAsSingular(s, system);
  info[system] = 1;
  std::fill_n(x + s.XOffset(system), s.n * s.m,
              T(1) * std::numeric_limits<RealOf<T>>::quiet_NaN());
}

template <class T>
void cpu::MatrixSolve(const Context& ctx, const Systems& s, bool adjoint,
                      const T* a, const T* b, T* x, int32_t* info) {
  if (!info && (s.n == 0 || s.m == 0)) return;
  const Launch launch(ctx);
  if (info) std::fill_n(info, s.batch.size(), 0);
  if (s.n == 0) return;
  int64_t done = 0;
  if constexpr (!kIsComplex<T>) {
    done = internal::SolveInLanes(ctx, s, adjoint, a, b, x, info);
  }
  const int64_t count = s.batch.size() - done;
  const double n = s.n, nanoseconds = 100 + n * (n + s.m) * (1 + n / 50);
  ParallelFor(ctx, count, nanoseconds, [&](int64_t begin, int64_t end) {
    SolveRange(count == 1 ? ctx : ctx.OneThread(), s, adjoint, done + begin,
               done + end, a, b, x, info);
  });
}

#define DOPPIO_INSTANTIATE(T)                                                 \
  template void cpu::MatrixSolve(const Context&, const Systems&, bool,        \
                                 const T*, const T*, T*, int32_t*);           \
  template void internal::RejectSystem(const Systems&, int64_t, const T*, T*, \
                                       int32_t*)
DOPPIO_INSTANTIATE(float);
DOPPIO_INSTANTIATE(double);
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
