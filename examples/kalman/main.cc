// A Kalman filter learns its two noises through its loop, and then tracks.

#include "doppio/workspace/function/function.h"

using namespace doppio::math;  // NOLINT(google-build-using-namespace)

// The state is a position and a speed. Only the position is seen, and a random
// push changes both.
const Symbol F = asarray({{1, 1}, {0, 1}}), H = asarray({1, 0}),
             G = asarray({.5, 1});

Symbols Kalman(Symbol log_noises, Symbol seen) {
  const Symbol push = exp(log_noises[0]), noise = exp(log_noises[1]);
  const auto step = [&](Symbol x, Symbol P, Symbol z) -> Symbols {
    x = matmul(F, x);
    P = matmul(F, P, F.T()) + square(push) * outer(G, G);
    const Symbol error = z - dot(H, x), S = matmul(H, P, H) + square(noise);
    const Symbol K = matmul(P, H) / S;
    x += K * error;
    return {x, P - S * outer(K, K), x[0], log(S) + square(error) / S};
  };
  const Symbols results = scan(step, {zeros({2}), eye(2)}, {seen});
  return {results[2], mean(results[3])};
}

int main() {
  const Symbol pushes = 0.05 * normal_like(zeros({2000}));
  const Symbol truth = cumsum(cumsum(pushes) - pushes / 2);
  const Symbol seen = truth + 0.5 * normal_like(truth);

  const auto cost = [&](Symbol p) { return Kalman(p, seen)[1]; };
  const Symbol best = minimize(cost, {zeros({2})}).x[0];
  const double error = sqrt(var(Kalman(best, seen)[0] - truth)).item();
  fmt::print("push and noise {}, error of the filter {}\n", exp(best), error);
  return max(abs(exp(best) / asarray({.05, .5}) - 1)).item() > .2 ||
         error > .35;
}
