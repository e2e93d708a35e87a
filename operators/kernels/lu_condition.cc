#include "doppio/operators/kernels/lu_condition.h"

#include <algorithm>

#include "doppio/core/scratch.h"

namespace doppio::kernels {
namespace {

template <class R>
int ExponentOf(R largest) {
  return std::ilogb(largest > kLeastPower<R> ? std::min(largest, kMostPower<R>)
                                             : kLeastPower<R>);
}

template <class T, class R>
void FindLargest(int64_t n, const T* a, R* of_rows, R* __restrict of_columns) {
  std::fill_n(of_columns, n, 0);
  for (int64_t i = 0; i < n; ++i, a += n) {
    R largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t j = 0; j < n; ++j) {
      const R size = SizeOfEntry(a[j]), before = of_columns[j];
      largest = largest > size ? largest : size;
      of_columns[j] = before > size ? before : size;
    }
    of_rows[i] = largest;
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

}  // namespace

template <class T>
bool Equilibrate(int64_t n, const T* a, T* scaled, RealOf<T>* row_scales,
                 RealOf<T>* column_scales) {
  using R = RealOf<T>;
  const Scratch<R> unread(n);
  std::copy_n(a, n * n, scaled);
  FindLargest(n, scaled, row_scales, column_scales);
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
  if (excess < 0) {
    ScaleLines(n, true, row_scales, scaled);
    FindLargest(n, scaled, unread.data(), column_scales);
    ScaleLines(n, false, column_scales, scaled);
  } else {
    ScaleLines(n, false, column_scales, scaled);
    FindLargest(n, scaled, row_scales, unread.data());
    ScaleLines(n, true, row_scales, scaled);
  }
  return true;
}

template <class T>
bool ExceedsNoise(int64_t n, const T* lu, const T* x, const T* y) {
  using R = RealOf<T>;
  // By k, the sum of |y[i] L[i, k]|^2 over the rows that are done.
  const Scratch<R> scratch(n);
  R* __restrict const left = scratch.data();
  std::fill_n(left, n, 0);
  R signal = 0, noise = 0;
  for (int64_t k = n - 1; k >= 0; --k) {
    const T* const row = lu + k * n;
    const R weight = std::norm(y[k]);
    R right = 0;
#pragma omp simd reduction(+ : right)
    for (int64_t j = k; j < n; ++j)
      right += std::norm(row[j]) * std::norm(x[j]);
#pragma omp simd
    for (int64_t j = 0; j < k; ++j) left[j] += weight * std::norm(row[j]);
    noise += (left[k] + weight) * right;
    signal += std::norm(x[k]);
  }
  return NoiseMargin<R>(n) * std::sqrt(noise) < signal;
}

#define DOPPIO_INSTANTIATE(T)                                               \
  template bool Equilibrate(int64_t, const T*, T*, RealOf<T>*, RealOf<T>*); \
  template bool ExceedsNoise(int64_t, const T*, const T*, const T*)
DOPPIO_INSTANTIATE(float);
DOPPIO_INSTANTIATE(double);
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
