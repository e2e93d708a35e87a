#include "doppio/operators/kernels/determinant.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/columns.h"
#include "doppio/operators/kernels/launch.h"
#include "doppio/operators/kernels/lu.h"
#include "doppio/operators/kernels/lu_condition.h"

namespace doppio::kernels {
namespace {

template <class T>
void DeterminantOfOne(const Context& ctx, int64_t n, const T* a, T& fraction,
                      RealOf<T>& exponent) {
  using R = RealOf<T>;
  const Scratch<T> lu(n * n);
  const Scratch<R> scales(2 * n);
  const Scratch<int64_t> swaps(n);
  const bool scaled =
      Equilibrate(ctx, n, a, lu.data(), scales.data(), &scales[n]);
  FactorLu(ctx, n, lu.data(), swaps.data());
  int64_t total = 0;
  for (int64_t i = 0; scaled && i < 2 * n; ++i) total -= std::ilogb(scales[i]);
  // Moves the size of x into the exponent.
  const auto normalized = [&](Complex128 x) {
    const double power =
        PowerBelow(std::max(std::abs(x.real()), std::abs(x.imag())));
    total += std::ilogb(power);
    return x / power;
  };
  Complex128 product = 1;
  for (int64_t k = 0; k < n && product != 0.0; ++k) {
    const T pivot = swaps[k] == k ? lu[k * (n + 1)] : -lu[k * (n + 1)];
    // After equilibration, a subnormal pivot is as good as none.
    const bool vanishes =
        std::abs(std::real(pivot)) + std::abs(std::imag(pivot)) <
        kLeastPower<R>;
    product = vanishes ? 0 : normalized(product * Complex128(pivot));
  }
  if (std::isnan(ColumnKernelsFor<T>(ctx).largest(n * n, a))) product = NAN;
  if constexpr (kIsComplex<T>) {
    fraction = static_cast<T>(product);
  } else {
    fraction = product.real();
  }
  exponent = total;
}

}  // namespace

template <class T>
void Determinants(const Context& ctx, Squares size, const T* a, T* fraction,
                  RealOf<T>* exponent) {
  const int64_t n = size.n;
  const Launch launch(ctx);
  if (n == 0) {
    std::fill_n(fraction, size.count, T(1));
    std::fill_n(exponent, size.count, 0);
    return;
  }
  ForMatrices(
      ctx, internal::DeterminantsInLanes(ctx, size, a, fraction, exponent),
      size.count, n * (100 + n * (1 + n / 100.0)),
      [&](const Context& own, int64_t i) {
        DeterminantOfOne(own, n, a + i * n * n, fraction[i], exponent[i]);
      });
}

#define DOPPIO_INSTANTIATE(T) \
  template decltype(Determinants<T>) Determinants<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
