#include "doppio/operators/kernels/cholesky.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

// The order of the first leading minor that failed, or 0.
template <class T>
int32_t FailedMinor(int64_t n, const T* l) {
  for (int64_t i = 0; i < n; ++i) {
    const RealOf<T> root = std::real(l[i * n + i]);
    if (!(root > 0 && std::isfinite(root))) return i + 1;
  }
  return 0;
}

// Returns the last amount tried.
template <class T>
double RetryWithJitter(const Context& ctx, int64_t n, const T* a, T* l,
                       const CholeskyFailures<T>& failures) {
  double mean = 0;
  for (int64_t i = 0; i < n; ++i) mean += std::real(a[i * n + i]) / (1.0 * n);
  const double scale = JitterScale(mean);
  if (scale == 0) return 0;
  for (double relative = failures.jitter;; relative *= 10) {
    const RealOf<T> amount = std::min(relative, failures.max_jitter) * scale;
    std::copy_n(a, n * n, l);
    for (int64_t i = 0; i < n; ++i) l[i * n + i] += amount;
    if (cpu::TryCholesky(ctx, {1, n}, l, l) ||
        relative >= failures.max_jitter) {
      return amount;
    }
  }
}

template <class T>
[[gnu::noinline]] void HandleFailures(const Context& ctx, Squares size,
                                      const Shape& batch, const T* a, T* l,
                                      const CholeskyFailures<T>& failures) {
  const int64_t n = size.n;
  for (int64_t i = 0; i < size.count; ++i) {
    T* const factor = l + i * n * n;
    if (FailedMinor(n, factor) == 0) continue;
    const double amount =
        failures.jitter > 0
            ? RetryWithJitter(ctx, n, a + i * n * n, factor, failures)
            : 0;
    if (failures.added) failures.added[i] = amount;
    const int32_t minor = FailedMinor(n, factor);
    if (minor == 0) continue;
    if (!failures.info) FailToFactor(batch, i, minor, amount);
    failures.info[i] = minor;
    std::fill_n(factor, n * n,
                T(1) * std::numeric_limits<RealOf<T>>::quiet_NaN());
  }
}

// One logarithm serves as many entries as a double can hold the product of.
template <class T>
double LogOfDiagonal(int64_t n, const T* l) {
  double sum = 0, product = 1;
  for (int64_t i = 0; i < n; ++i) {
    product *= std::real(l[i * n + i]);
    if (product > 1e100 || product < 1e-100) {
      sum += std::log(product);
      product = 1;
    }
  }
  return sum + std::log(product);
}

}  // namespace

template <class T>
void cpu::Cholesky(const Context& ctx, Squares size, const Shape& batch,
                   const T* a, T* l, const CholeskyFailures<T>& failures) {
  const Launch launch(ctx);
  if (failures.info) std::fill_n(failures.info, size.count, 0);
  if (failures.added) std::fill_n(failures.added, size.count, 0);
  if (!TryCholesky(ctx, size, a, l)) [[unlikely]] {
    HandleFailures(ctx, size, batch, a, l, failures);
  }
}

template <class T>
void cpu::LogDet(const Context& ctx, Squares size, const Shape& batch,
                 const T* a, RealOf<T>* y, T* l) {
  const Launch launch(ctx);
  const int64_t n = size.n, step = n * n;
  // Factors that nobody wants are made a group of lanes, or one, at a time.
  const int64_t group = n <= 32 ? 16 : 1;
  const double nanoseconds = group * (10 + step * (0.2 + n / 300.0));
  ParallelFor(ctx, CeilDiv(size.count, group), nanoseconds,
              [&](int64_t begin, int64_t end) {
                const Context own = size.count == 1 ? ctx : ctx.OneThread();
                const Scratch<T> unwanted(l ? 0 : group * step);
                for (int64_t i = begin * group; i < end * group; i += group) {
                  const int64_t count = std::min(group, size.count - i);
                  T* factor = l ? l + i * step : unwanted.data();
                  const bool ok =
                      TryCholesky(own, {count, n}, a + i * step, factor);
                  for (int64_t k = i; k < i + count; ++k, factor += step) {
                    if (const int32_t minor = ok ? 0 : FailedMinor(n, factor)) {
                      FailToFactor(batch, k, minor);
                    }
                    y[k] = 2 * LogOfDiagonal(n, factor);
                  }
                }
              });
}

// The gradient is the Hermitian Y for which Y L has the lower triangle of
// dL / 2. Here Y L is L^-H, whose lower triangle is only its diagonal.
template <class T>
void cpu::CholeskyInverse(const Context& ctx, Squares size, const T* l, T* y) {
  const Launch launch(ctx);
  const int64_t n = size.n;
  ParallelFor(ctx, size.count * n, 2 + n / 16.0,
              [&](int64_t begin, int64_t end) {
                std::fill(y + begin * n, y + end * n, T(0));
                for (int64_t row = begin, i = begin % n; row < end; ++row) {
                  y[row * n + i] = T(2) / Conjugate(l[row * n + i]);
                  if (++i == n) i = 0;
                }
              });
  cpu::CholeskyGradient(ctx, size, l, y, y);
}

template <class T>
void CholeskyUpdate(const Context& ctx, const Systems& s, bool downdate,
                    const T* l, const T* x, T* updated, int32_t* info) {
  const Launch launch(ctx);
  if (info) std::fill_n(info, s.batch.size(), 0);
  if (s.n == 0) return;
  cpu::TryCholeskyUpdate(ctx, s, downdate, l, x, updated);
  HandleFailures<T>(ctx, {s.batch.size(), s.n}, s.batch, updated, updated,
                    {.info = info});
}

#define DOPPIO_INSTANTIATE(T)                             \
  template decltype(CholeskyUpdate<T>) CholeskyUpdate<T>; \
  template decltype(cpu::Cholesky<T>) cpu::Cholesky<T>;   \
  template decltype(cpu::LogDet<T>) cpu::LogDet<T>;       \
  template decltype(cpu::CholeskyInverse<T>) cpu::CholeskyInverse<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
