// R's diagonal does not reveal rank. So one step of inverse iteration estimates
// the least singular value: x = R^-1 b for a fixed b, and y = R^-H x give
// |x| / |y|.

#include "doppio/operators/kernels/linalg/column_rank.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/linalg/stacks.h"
#include "doppio/operators/kernels/lu_condition.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {
namespace {

// Divides each column of the upper triangle R by its length. Dividing by its
// largest entry first keeps the squares in range.
template <class T>
void NormalizeColumns(int64_t n, const T* r, RealOf<T>* sizes, T* unit) {
  using R = RealOf<T>;
  std::fill_n(sizes, n, std::numeric_limits<R>::min());
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = i; j < n; ++j) {
      const T x = r[i * n + j];
      sizes[j] =
          std::max({sizes[j], std::abs(std::real(x)), std::abs(std::imag(x))});
    }
  }
  R* const squares = sizes + n;
  std::fill_n(squares, n, 0);
  for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
    for (int64_t j = i; j < n; ++j) {
      squares[j] += std::norm(unit[i * n + j] = r[i * n + j] / sizes[j]);
    }
  }
  for (int64_t j = 0; j < n; ++j) sizes[j] = 1 / std::sqrt(squares[j]);
  for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
    for (int64_t j = i; j < n; ++j) unit[i * n + j] *= sizes[j];
  }
}

template <class T>
RealOf<T> SumOfSquares(int64_t n, const T* x) {
  RealOf<T> sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += std::norm(x[i]);
  return sum;
}

}  // namespace

template <class T>
void FindDependentColumns(const Context& ctx, Matrices size, const T* r,
                          bool* dependent) {
  using R = RealOf<T>;
  const int64_t count = size.count, n = size.cols;
  const Scratch<T> unit(count * n * n), x(count * n), y(count * n);
  const Scratch<R> sizes(count * 2 * n);
  ForEachMatrix(ctx, count, n * n, [&](int64_t i) {
    NormalizeColumns(n, r + i * n * n, &sizes[i * 2 * n], &unit[i * n * n]);
    for (int64_t k = 0; k < n; ++k) x[i * n + k] = ProbeEntry(k);
  });
  const Systems systems{{count}, {count}, {count}, n, 1};
  cpu::TriangularSolve<T>(ctx, systems, {false, false}, unit.data(), x.data(),
                          x.data());
  cpu::TriangularSolve<T>(ctx, systems, {false, true}, unit.data(), x.data(),
                          y.data());
  const R margin = RoundingMargin<R>(size.rows);
  ForEachMatrix(ctx, count, n, [&](int64_t i) {
    bool independent = SumOfSquares(n, &y[i * n]) * margin * margin <
                       SumOfSquares(n, &x[i * n]);
    // A subnormal number has no reciprocal, and few digits.
    for (int64_t k = 0; k < n; ++k) {
      independent &= std::real(r[(i * n + k) * n + k]) >= kLeastPower<R>;
    }
    dependent[i] =
        n > 0 && !independent && !std::isnan(std::real(r[i * n * n]));
  });
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(FindDependentColumns<T>) FindDependentColumns<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
