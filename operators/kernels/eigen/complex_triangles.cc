// The complex Cholesky factorization, its gradient and triangular solves. They
// work a row at a time in the result's own memory, so nothing is allocated.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/eigen/matrices.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {
namespace {

template <class T>
auto Run(T* data, int64_t count) {
  using Vector = Eigen::VectorX<std::remove_const_t<T>>;
  return Eigen::Map<
      std::conditional_t<std::is_const_v<T>, const Vector, Vector>>(data,
                                                                    count);
}

// The sum of conj(x[i]) y[i].
template <class T>
T Dot(const T* x, const T* y, int64_t count) {
  return Run(x, count).dot(Run(y, count));
}

// Calls one(i) for each matrix.
template <class One>
void ForEach(const Context& ctx, int64_t count, double multiply_adds,
             const One& one) {
  const Launch launch(ctx);
  ParallelFor(ctx, count, 20 + multiply_adds, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) one(i);
  });
}

template <class T>
bool Factor(int64_t n, const T* a, T* l) {
  bool ok = true;
  for (int64_t i = 0; i < n; ++i) {
    T* const row = l + i * n;
    for (int64_t j = 0; j < i; ++j) {
      row[j] = (a[i * n + j] - Dot(l + j * n, row, j)) / l[j * n + j].real();
    }
    const RealOf<T> root = std::sqrt((a[i * n + i] - Dot(row, row, i)).real());
    ok &= root > 0 && std::isfinite(root);
    row[i] = root;
    std::fill(row + i + 1, row + n, T(0));
  }
  return ok;
}

// The recurrence of cpu/cholesky_gradient.cc, with a real diagonal.
template <class T>
void Gradient(int64_t n, const T* l, const T* dl, T* s) {
  const Scratch<T> conjugates(n);  // Of column j of L.
  for (int64_t j = n - 1; j >= 0; --j) {
    const int64_t rest = n - 1 - j;
    for (int64_t k = 0; k < rest; ++k) {
      conjugates[k] = std::conj(l[(j + 1 + k) * n + j]);
    }
    const T inverse = T(1) / l[j * n + j];
    for (int64_t i = n - 1; i >= j; --i) {
      const T known = Dot(conjugates.data(), s + i * n + j + 1, rest);
      const T entry = (dl[i * n + j] * RealOf<T>{0.5} - known) * inverse;
      s[j * n + i] = std::conj(entry);
      s[i * n + j] = i == j ? entry.real() : entry;
    }
  }
}

template <class T>
void Substitute(int64_t n, int64_t m, TriangleForm form, const T* a, T* x) {
  const auto entry = [&](int64_t i, int64_t k) {
    return form.adjoint ? std::conj(a[k * n + i]) : a[i * n + k];
  };
  const bool forward = form.lower != form.adjoint;
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = forward ? step : n - 1 - step;
    const int64_t first = forward ? 0 : i + 1;
    auto row = Run(x + i * m, m);
    for (int64_t k = first; k < first + step; ++k) {
      row -= entry(i, k) * Run(x + k * m, m);
    }
    row *= T(1) / entry(i, i);
  }
}

}  // namespace

template <class T>
bool cpu::TryCholesky(const Context& ctx, Squares size, const T* a, T* l) {
  const int64_t n = size.n, step = n * n;
  std::atomic<bool> ok = true;
  ForEach(ctx, n ? size.count : 0, step * (n / 6.0 + 2), [&](int64_t i) {
    if (!Factor(n, a + i * step, l + i * step)) ok = false;
  });
  return ok;
}

template <class T>
void cpu::CholeskyGradient(const Context& ctx, Squares size, const T* l,
                           const T* dl, T* da) {
  const int64_t n = size.n, step = n * n;
  ForEach(ctx, n ? size.count : 0, step * (n / 3.0 + 2), [&](int64_t i) {
    Gradient(n, l + i * step, dl + i * step, da + i * step);
  });
}

template <class T>
void cpu::TriangularSolve(const Context& ctx, const Systems& s,
                          TriangleForm form, const T* a, const T* b, T* x) {
  if (s.n == 0 || s.m == 0) return;
  ForEach(ctx, s.batch.size(), 0.5 * s.n * s.n * (s.m + 2), [&](int64_t i) {
    if (b != x) std::copy_n(b + s.BOffset(i), s.n * s.m, x + s.XOffset(i));
    Substitute(s.n, s.m, form, a + s.AOffset(i), x + s.XOffset(i));
  });
}

#define DOPPIO_INSTANTIATE(T)                                            \
  template bool cpu::TryCholesky(const Context&, Squares, const T*, T*); \
  template void cpu::CholeskyGradient(const Context&, Squares, const T*, \
                                      const T*, T*);                     \
  template void cpu::TriangularSolve(const Context&, const Systems&,     \
                                     TriangleForm, const T*, const T*, T*)
DOPPIO_INSTANTIATE(Complex64);
DOPPIO_INSTANTIATE(Complex128);

}  // namespace doppio::kernels
