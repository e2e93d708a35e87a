#include "doppio/operators/kernels/matrix_parts.h"

#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

bool IsEmpty(Matrices size) {
  return size.count == 0 || size.rows == 0 || size.cols == 0;
}

// Calls body(row, i) for each row, where `row` counts through the batch and i
// within the matrix.
template <class Body>
void ForRows(const Context& ctx, Matrices size, const Body& body) {
  if (IsEmpty(size)) return;
  const int64_t m = size.rows;
  ParallelFor(ctx, size.count * m, 3 + 0.15 * size.cols,
              [&](int64_t begin, int64_t end) {
                for (int64_t row = begin, i = begin % m; row < end; ++row) {
                  body(row, i);
                  if (++i == m) i = 0;
                }
              });
}

}  // namespace

template <class T>
void cpu::BandPart(const Context& ctx, Matrices size, int64_t lower,
                   int64_t upper, const T* a, T* y) {
  const Launch launch(ctx);
  const int64_t n = size.cols, each = size.rows * n;
  // Short rows would spend their time in calls to fill and to copy.
  constexpr int64_t kSmall = 64;
  if (each <= kSmall) {
    uint8_t dropped[kSmall];
    int num_dropped = 0;
    for (int64_t i = 0; i < size.rows && n > 0; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        if ((lower >= 0 && i - j > lower) || (upper >= 0 && j - i > upper))
          dropped[num_dropped++] = i * n + j;
      }
    }
    if (a != y) std::copy_n(a, size.count * each, y);
    for (T* matrix = y; matrix < y + size.count * each; matrix += each) {
      for (int k = 0; k < num_dropped; ++k) matrix[dropped[k]] = 0;
    }
    return;
  }
  ForRows(ctx, size, [&](int64_t row, int64_t i) {
    const int64_t begin = lower < 0 ? 0 : std::clamp<int64_t>(i - lower, 0, n);
    const int64_t end = upper < 0 || upper >= n - i ? n : i + upper + 1;
    const T* from = a + row * n;
    T* to = y + row * n;
    std::fill(to, to + begin, T(0));
    if (from != to) std::copy(from + begin, from + end, to + begin);
    std::fill(to + end, to + n, T(0));
  });
}

template <class T>
void cpu::SetDiag(const Context& ctx, Matrices size, const Systems& sources,
                  const T* a, const T* d, T* y) {
  if (IsEmpty(size)) return;
  const Launch launch(ctx);
  const int64_t n = size.cols, step = size.rows * n, k = std::min(size.rows, n);
  for (int64_t matrix = 0; matrix < size.count; ++matrix) {
    T* to = y + matrix * step;
    if (a != y) std::copy_n(a + sources.AOffset(matrix) * step, step, to);
    const T* diagonal = d + sources.BOffset(matrix) * k;
    for (int64_t i = 0; i < k; ++i) to[i * n + i] = diagonal[i];
  }
}

template <class T>
void cpu::Adjoint(const Context& ctx, Matrices size, const T* a, T* y) {
  if (IsEmpty(size)) return;
  const Launch launch(ctx);
  // So few rows stay in the cache even if they all fall in one of its sets.
  constexpr int64_t kRows = 8;
  const int64_t m = size.rows, n = size.cols, strips = CeilDiv(m, kRows);
  ParallelFor(ctx, size.count * strips, 0.5 * std::min(m, kRows) * n,
              [&](int64_t begin, int64_t end) {
                for (int64_t strip = begin; strip < end; ++strip) {
                  const int64_t at = strip / strips * m * n,
                                top = strip % strips * kRows;
                  const int64_t bottom = std::min(top + kRows, m);
                  for (int64_t j = 0; j < n; ++j) {
                    for (int64_t i = top; i < bottom; ++i)
                      y[at + j * m + i] = Conjugate(a[at + i * n + j]);
                  }
                }
              });
}

template <class T>
void cpu::Eye(const Context& ctx, Matrices size, T* y) {
  const Launch launch(ctx);
  const int64_t n = size.cols;
  ForRows(ctx, size, [&](int64_t row, int64_t i) {
    std::fill_n(y + row * n, n, T(0));
    if (i < n) y[row * n + i] = 1;
  });
}

#define DOPPIO_INSTANTIATE(T)                           \
  template decltype(cpu::BandPart<T>) cpu::BandPart<T>; \
  template decltype(cpu::SetDiag<T>) cpu::SetDiag<T>;   \
  template decltype(cpu::Adjoint<T>) cpu::Adjoint<T>;   \
  template decltype(cpu::Eye<T>) cpu::Eye<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)
DOPPIO_INSTANTIATE(Complex64)
DOPPIO_INSTANTIATE(Complex128)

}  // namespace doppio::kernels
