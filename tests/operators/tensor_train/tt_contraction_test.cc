#include "doppio/workspace/check/assertions.h"

namespace doppio {
namespace {

TEST(TTContraction, PassesReferenceDeviceAndGradientChecks) {
  for (int64_t seed = 0; seed < 10; ++seed) {
    const auto size = [&](int i) -> int64_t {
      return 5 + Random(seed).Below(i, 16);
    };
    const int64_t d = size(0), k = size(1), m = size(2), n = size(3);
    const auto inputs = Draw({Uniform({k, m}, 0, 1), Uniform({d, k, n}, 0, 1)},
                             DType::kFloat32, seed);
    const auto op = MakeOperator("TTContraction", {"A", "B"}, {"C"},
                                 {{"K", k}, {"M", m}, {"N", n}});
    const auto reference = [&](const std::vector<Tensor>& in) {
      const double *a = in[0].data<double>(), *b = in[1].data<double>();
      std::vector<double> c(d * m * n);
      for (int64_t i = 0; i < d * m * n; ++i) {
        for (int64_t j = 0; j < k; ++j) {
          c[i] += a[j * m + i / n % m] * b[(i / n / m * k + j) * n + i % n];
        }
      }
      return std::vector{Tensor::Of({d * m * n}, c)};
    };
    EXPECT_TRUE(MatchesReference(op, inputs, reference));
    EXPECT_TRUE(AgreesAcrossDevices(op, inputs));
    EXPECT_TRUE(HasRightGradients(op, inputs));
  }
}

}  // namespace
}  // namespace doppio
