#include "doppio/operators/kernels/gram.h"

#include <complex>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/complex_gemm.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

template <class T>
void GramOfOne(const Context& ctx, const Matrix<const T>& x, RealOf<T> scale,
               T* y) {
  if constexpr (!kIsComplex<T>) {
    internal::RealGram(ctx, x, scale, y);
  } else {
    const int64_t n = x.cols;
    GemmOfAnyType<T>(ctx, {x.t(), x, {y, n, n}}, {.a = true});
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        y[i * n + j] *= scale;
        y[j * n + i] = std::conj(y[i * n + j]);
      }
      y[i * n + i].imag(0);
    }
  }
}

}  // namespace

template <class T>
void cpu::Gram(const Context& ctx, Matrices size, RealOf<T> scale, const T* x,
               T* y) {
  const Launch launch(ctx);
  const int64_t m = size.rows, n = size.cols;
  const bool by_matrix = size.count >= ctx.threads;
  const Context inner = by_matrix ? ctx.OneThread() : ctx;
  ParallelFor(ctx, size.count, by_matrix ? 50 + (m / 100.0 + 0.2) * n * n : 0,
              [&](int64_t i, int64_t end) {
                for (; i < end; ++i)
                  GramOfOne<T>(inner, {x + i * m * n, m, n}, scale,
                               y + i * n * n);
              });
}

#define DOPPIO_INSTANTIATE(T) template decltype(cpu::Gram<T>) cpu::Gram<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)

}  // namespace doppio::kernels
