// LU factorization with partial pivoting, by halves, so that nearly all of its
// work is in matrix products, and the solves that follow it.

#include <algorithm>
#include <cmath>
#include <complex>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/lu_lanes.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {
namespace {

// P A = L U in A's place. L's diagonal of ones is not stored.
template <class T>
struct Lu {
  // The product is for real types; a complex matrix is one leaf.
  static constexpr int64_t kLeaf = 8;

  const Context& ctx;
  int64_t n;
  T* a;
  int64_t* swaps;  // Row i changed places with row swaps[i].

  T& At(int64_t i, int64_t j) const { return a[i * n + j]; }

  // Row i -= A[i, k] * row k, in the columns [begin, end).
  void Eliminate(int64_t i, int64_t k, int64_t begin, int64_t end) const {
    const T factor = At(i, k);
    T* __restrict row = &At(i, 0);
    const T* __restrict pivot_row = &At(k, 0);
#pragma omp simd
    for (int64_t j = begin; j < end; ++j) row[j] -= factor * pivot_row[j];
  }

  // The same for the rows [top, bottom) and the pivots [first, top).
  void EliminateBlock(int64_t first, int64_t top, int64_t bottom, int64_t begin,
                      int64_t end) const {
    Gemm<T>(ctx, {.a = {&At(top, first), bottom - top, top - first, n, 1},
                  .b = {&At(first, begin), top - first, end - begin, n, 1},
                  .c = {&At(top, begin), bottom - top, end - begin, n, 1},
                  .alpha = -1,
                  .beta = 1});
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
    for (int64_t i = top + 1; i < bottom; ++i) {
      for (int64_t k = top; k < i; ++k) Eliminate(i, k, begin, end);
    }
  }

  // Factors the columns [begin, end). Returns false at a pivot of zero.
  bool Factor(int64_t begin, int64_t end) const {
    if constexpr (!kIsComplex<T>) {
      if (end - begin > 2 * kLeaf) {
        const int64_t middle = Middle(begin, end);
        if (!Factor(begin, middle)) return false;
        SolveRows(begin, middle, middle, end);
        EliminateBlock(begin, middle, n, middle, end);
        return Factor(middle, end);
      }
    }
    for (int64_t k = begin; k < end; ++k) {
      swaps[k] = PivotRow(k);
      if (swaps[k] != k)
        std::swap_ranges(&At(k, 0), &At(k, n), &At(swaps[k], 0));
      const T pivot = At(k, k);
      if (pivot == T(0)) return false;
      for (int64_t i = k + 1; i < n; ++i) {
        At(i, k) /= pivot;
        Eliminate(i, k, k + 1, end);
      }
    }
    return true;
  }

  // A NaN wins, so that it spreads and is not taken for a singular matrix.
  int64_t PivotRow(int64_t k) const {
    int64_t row = k;
    RealOf<T> largest = 0;
    for (int64_t i = k; i < n; ++i) {
      const RealOf<T> size =
          std::abs(std::real(At(i, k))) + std::abs(std::imag(At(i, k)));
      if (std::isnan(size)) return i;
      if (size > largest) largest = size, row = i;
    }
    return row;
  }
};

// Solves the systems [begin, end).
template <class T>
void SolveRange(const Context& ctx, const Systems& s, bool adjoint,
                int64_t begin, int64_t end, const T* a, const T* b, T* all_x) {
  const int64_t n = s.n, m = s.m;
  const Scratch<T> factors(n * n), diagonal(n);
  const Scratch<int64_t> swaps(n);
  const Lu<T> lu{ctx, n, factors.data(), swaps.data()};
  const Systems one{.n = n, .m = m};
  const auto swap_diagonal = [&] {
    for (int64_t k = 0; k < n; ++k) std::swap(lu.At(k, k), diagonal[k]);
  };
  std::fill_n(diagonal.data(), n, T(1));
  const T* factored = nullptr;
  for (int64_t i = begin; i < end; ++i) {
    if (const T* matrix = a + s.AOffset(i); matrix != factored) {
      std::copy_n(matrix, n * n, factors.data());
      DOPPIO_ENFORCE(lu.Factor(0, n), "{} is singular",
                     NameOfMatrix(s.a_batch, s.AOffset(i) / (n * n)));
      factored = matrix;
    }
    T* const x = all_x + s.XOffset(i);
    if (b) {
      std::copy_n(b + s.BOffset(i), n * m, x);
    } else {
      std::fill_n(x, n * m, T(0));
      for (int64_t k = 0; k < n; ++k) x[k * m + k] = 1;
    }
    const auto swap_rows = [&](int64_t k) {
      if (swaps[k] == k) return;
      std::swap_ranges(x + k * m, x + (k + 1) * m, x + swaps[k] * m);
    };
    const auto solve = [&](bool lower) {
      if (lower) swap_diagonal();
      TriangularSolve(ctx, one, {lower, adjoint}, factors.data(), x, x);
      if (lower) swap_diagonal();
    };
    for (int64_t k = 0; !adjoint && k < n; ++k) swap_rows(k);
    solve(!adjoint);
    solve(adjoint);
    for (int64_t k = n - 1; adjoint && k >= 0; --k) swap_rows(k);
  }
}

}  // namespace

template <class T>
void MatrixSolve(const Context& ctx, const Systems& s, bool adjoint, const T* a,
                 const T* b, T* x) {
  if (s.n == 0 || s.m == 0) return;
  const Launch launch(ctx);
  int64_t done = 0;
  if constexpr (!kIsComplex<T>) {
    done = internal::SolveInLanes(ctx, s, adjoint, a, b, x);
  }
  const int64_t count = s.batch.size() - done;
  const double n = s.n, nanoseconds = 100 + n * (n + s.m) * (1 + n / 50);
  ParallelFor(ctx, count, nanoseconds, [&](int64_t begin, int64_t end) {
    SolveRange(count == 1 ? ctx : ctx.OneThread(), s, adjoint, done + begin,
               done + end, a, b, x);
  });
}

#define DOPPIO_INSTANTIATE(T)                                               \
  template void MatrixSolve(const Context&, const Systems&, bool, const T*, \
                            const T*, T*)
DOPPIO_INSTANTIATE(float);
DOPPIO_INSTANTIATE(double);
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
