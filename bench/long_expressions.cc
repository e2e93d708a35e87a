// Times the building of a net of 100,000 operators from expressions, and its
// first call. bench/long_expressions.py does the same.

#include <chrono>

#include "doppio/workspace/function/function.h"

int main() {
  namespace math = doppio::math;
  using math::Symbol;
  using Clock = std::chrono::steady_clock;
  for (const int64_t rows : {int64_t{8}, math::kOpen}) {
    const auto start = Clock::now();
    const auto seconds = [&] {
      return std::chrono::duration<double>(Clock::now() - start).count();
    };
    // Each round is five operators, one of them a new constant.
    const auto body = [&](Symbol x, const Symbol& w) {
      for (int i = 0; i < 20000; ++i) x = x + tanh(matmul(x, w)) * (1e-5 * i);
      return x;
    };
    const math::Function f(body, {{"x", {rows, 4}}, {"w", {4, 4}}});
    const double built = seconds();
    using doppio::Tensor;
    f(Tensor::Zeros(doppio::DType::kFloat32, {8, 4}),
      Tensor::Zeros(doppio::DType::kFloat32, {4, 4}));
    fmt::print(
        "{} rows, {} operators: a net after {:.2f} s, a result after {:.2f} "
        "s\n",
        rows < 0 ? "open" : "fixed", f.net().op_size(), built, seconds());
  }
}
