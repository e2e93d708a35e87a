#include "doppio/operators/kernels/lu_condition.h"

#include <algorithm>
#include <complex>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/lu_rows.h"

namespace doppio::kernels {
namespace {

template <class R>
int ExponentOf(R largest) {
  return std::ilogb(largest > kLeastPower<R> ? std::min(largest, kMostPower<R>)
                                             : kLeastPower<R>);
}

// Copies as well.
template <class T, class R>
void FindLargest(const Context& ctx, int64_t n, const T* from, T* to,
                 R* of_rows, R* of_columns) {
  const Scratch<R> of_parts(n * kPartsOf<T>);
  internal::CopyAndFindLargest(
      ctx, n, n * kPartsOf<T>, reinterpret_cast<const R*>(from),
      reinterpret_cast<R*>(to), of_rows, of_parts.data());
  for (int64_t j = 0; j < n; ++j) {
    of_columns[j] = std::max(of_parts[j * kPartsOf<T>],
                             of_parts[(j + 1) * kPartsOf<T> - 1]);
  }
}

// Turns the largest entries of all rows, or of all columns, into their scales,
// and applies those.
template <class T, class R>
void ScaleLines(int64_t n, bool rows, R* scales, T* a) {
  for (int64_t i = 0; i < n; ++i) {
    scales[i] = std::ldexp(R{1}, -ExponentOf(scales[i]));
  }
  for (int64_t i = 0; i < n; ++i, a += n) {
    for (int64_t j = 0; j < n; ++j) a[j] *= scales[rows ? i : j];
  }
}

// Whether the roots of the diagonal, which it fills in, bound all entries.
template <class T, class R>
bool IsBoundedByDiagonal(int64_t n, const T* a, R* roots) {
  const auto size = [](T x) {
    return std::max(std::abs(std::real(x)), std::abs(std::imag(x)));
  };
  for (int64_t i = 0; i < n; ++i) roots[i] = std::sqrt(size(a[i * n + i]));
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (size(a[i * n + j]) > 2 * roots[i] * roots[j]) return false;
    }
  }
  return true;
}

}  // namespace

template <class T>
bool Equilibrate(const Context& ctx, int64_t n, const T* a, T* scaled,
                 RealOf<T>* row_scales, RealOf<T>* column_scales) {
  using R = RealOf<T>;
  const Scratch<R> unread(n), roots(n);
  FindLargest(ctx, n, a, scaled, row_scales, column_scales);
  R least = std::numeric_limits<R>::infinity(), most = 0;
  for (int64_t i = 0; i < n; ++i) {
    least = std::min({least, row_scales[i], column_scales[i]});
    most = std::max(most, row_scales[i]);
  }
  if (IsWellScaled(least, most)) return false;
  int64_t excess = 0;
  for (int64_t i = 0; i < n; ++i) {
    excess += ExponentOf(row_scales[i]) - ExponentOf(column_scales[i]);
  }
  const bool symmetric = IsBoundedByDiagonal(n, a, roots.data());
  if (symmetric) std::copy_n(roots.data(), n, column_scales);
  if (excess < 0 && !symmetric) {
    ScaleLines(n, true, row_scales, scaled);
    FindLargest(ctx, n, scaled, scaled, unread.data(), column_scales);
    ScaleLines(n, false, column_scales, scaled);
  } else {
    ScaleLines(n, false, column_scales, scaled);
    FindLargest(ctx, n, scaled, scaled, row_scales, unread.data());
    ScaleLines(n, true, row_scales, scaled);
  }
  return true;
}

template <class T>
bool ExceedsNoise(const Context& ctx, int64_t n, const T* lu, const T* x,
                  const T* y) {
  using R = RealOf<T>;
  const Scratch<R> x_squares(n * kPartsOf<T>), y_squares(n);
  R signal = 0;
  for (int64_t k = 0; k < n; ++k) {
    std::fill_n(&x_squares[k * kPartsOf<T>], kPartsOf<T>, std::norm(x[k]));
    y_squares[k] = std::norm(y[k]);
    signal += std::norm(x[k]);
  }
  const R squared_noise = internal::SquaredNoise(
      ctx, n, kPartsOf<T>, reinterpret_cast<const R*>(lu), x_squares.data(),
      y_squares.data());
  return NoiseMargin<R>(n) * std::sqrt(squared_noise) < signal;
}

#define DOPPIO_INSTANTIATE(T)                                                  \
  template bool Equilibrate(const Context&, int64_t, const T*, T*, RealOf<T>*, \
                            RealOf<T>*);                                       \
  template bool ExceedsNoise(const Context&, int64_t, const T*, const T*,      \
                             const T*)
DOPPIO_INSTANTIATE(float);
DOPPIO_INSTANTIATE(double);
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
