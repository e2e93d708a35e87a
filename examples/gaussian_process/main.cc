// Fits a Gaussian process to noisy samples of sin(2 x) by its marginal
// likelihood. p has the logarithms of the length, the signal and the noise.

#include "doppio/workspace/function/function.h"

using namespace doppio::math;  // NOLINT(google-build-using-namespace)

Symbol Kernel(Symbol p, Symbol a, Symbol b) {
  return exp(2 * p[1] - square((expand_dims(a, 1) - b) / exp(p[0])) / 2);
}

Symbol Factor(Symbol p, Symbol x) {
  return cholesky(Kernel(p, x, x) + exp(2 * p[2]) * eye(x.extent(0)));
}

int main() {
  const Symbol x = linspace(-3, 3, 200), at = linspace(-2, 5, 8);
  const Symbol y = sin(2 * x) + 0.1 * normal_like(x);

  const auto cost = [&](Symbol p) {
    const Symbol L = Factor(p, x);
    return dot(y, cholesky_solve(L, y)) / 2 + sum(log(diagonal(L)));
  };
  const Symbol p = minimize(cost, {zeros({3})}).x[0];
  const Symbol k = Kernel(p, x, at), weights = cholesky_solve(Factor(p, x), k);
  const Symbol mean = matmul(y, weights);
  const Symbol deviation = sqrt(exp(2 * p[1]) - sum(k * weights, 0));
  fmt::print("length, signal and noise {}\n{}\n+- {}\n", exp(p), mean,
             deviation);
  const Symbol is_covered = all(abs(mean - sin(2 * at)) < 3 * deviation);
  return !(is_covered & (abs(exp(p[2]) - 0.1) < 0.02)).item();
}
