// Division by a reciprocal, at sizes that no tensor in a test can have.

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/operators/kernels/cuda/bodies/indexing.h"

namespace doppio::kernels::cuda {
namespace {

TEST(Divisor, IsExactForAllThatIsNotNegative) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> numbers = {kLargest, kLargest - 1};
  for (int bits = 1; bits < 63; ++bits) {
    const int64_t power = int64_t{1} << bits;
    const auto drawn = static_cast<int64_t>(Random(0).Below(bits, power));
    numbers.insert(numbers.end(), {power - 1, power, power + 1, power + drawn});
  }
  for (const int64_t d : numbers) {
    const Divisor divisor = d;
    for (const int64_t number : numbers) {
      // A quotient is nearest to being wrong on either side of a multiple.
      const int64_t multiple = number / d * d;
      for (const int64_t n : {number, multiple, multiple - (multiple > 0)}) {
        ASSERT_EQ(n / divisor, n / d) << n << " / " << d;
        ASSERT_EQ(n % divisor, n % d) << n << " % " << d;
      }
    }
  }
}

}  // namespace
}  // namespace doppio::kernels::cuda
