#include "doppio/workspace/transform/relative_error.h"

#include <cmath>

namespace doppio::transform {

double RelativeError(const Tensor& exact, const Tensor& rough) {
  if (exact.shape() != rough.shape()) return INFINITY;
  const Tensor wide_exact = exact.Cast(DType::kComplex128),
               wide_rough = rough.Cast(DType::kComplex128);
  const Complex128 *a = wide_exact.data<Complex128>(),
                   *b = wide_rough.data<Complex128>();
  double size = 0, difference = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    if (std::isfinite(std::norm(a[i]))) size += std::norm(a[i]);
    if (a[i] != b[i]) difference += std::norm(a[i] - b[i]);
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace doppio::transform
