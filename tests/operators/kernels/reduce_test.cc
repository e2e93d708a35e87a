#include "doppio/operators/kernels/reduce.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "doppio/operators/reduce/axes.h"

namespace doppio::kernels {
namespace {

// Small integers make every sum exact in any order.
template <class T>
void CheckAllAxes(const Shape& shape, Reducer reducer) {
  std::mt19937 random;
  std::vector<T> x(shape.size());
  for (T& v : x) v = static_cast<int>(random() % 19) - 9;
  for (AxisSet axes = 0; axes < 1U << shape.rank(); ++axes) {
    const Shape kept = reduce::Reduced(shape, axes, true);
    std::vector<T> want(kept.size(), reducer == Reducer::kMax   ? -9
                                     : reducer == Reducer::kMin ? 9
                                                                : 0);
    std::vector<int64_t> source(x.size());
    for (int64_t i = 0; i < shape.size(); ++i) {
      T& y = want[source[i] = reduce::SourceOf(i, shape, kept)];
      const T next[] = {y + x[i], std::max(y, x[i]), std::min(y, x[i]),
                        y + std::abs(x[i]), y + x[i] * x[i]};
      y = next[static_cast<int>(reducer)];
    }
    for (const Device* device : Devices()) {
      const Context ctx{device, static_cast<int>(1 + random() % 3)};
      std::vector<T> y(want.size(), 77), spread(x.size(), 77);
      Reduce(ctx, {shape, axes}, reducer, kDTypeOf<T>, x.data(), y.data());
      ASSERT_EQ(y, want) << shape.ToString() << " over " << axes << " on "
                         << device->name;
      if (!IsFloat(kDTypeOf<T>) || reducer != Reducer::kSum) continue;
      Spread(ctx, {shape, axes}, kDTypeOf<T>, y.data(), spread.data(), false);
      for (size_t i = 0; i < x.size(); ++i) ASSERT_EQ(spread[i], y[source[i]]);
    }
  }
}

TEST(ReduceTest, EverySetOfAxes) {
  for (const Shape& shape : {Shape{}, Shape{2, 3, 1, 4, 2, 5}, Shape{37, 601},
                             Shape{30001, 3}, Shape{3, 290, 17}}) {
    CheckAllAxes<float>(shape, Reducer::kSum);
    CheckAllAxes<float>(shape, Reducer::kMax);
    CheckAllAxes<float>(shape, Reducer::kSumAbs);
    CheckAllAxes<double>(shape, Reducer::kSumSquares);
    CheckAllAxes<int32_t>(shape, Reducer::kMin);
    CheckAllAxes<int64_t>(shape, Reducer::kSum);
  }
  CheckAllAxes<double>({3, 0, 2}, Reducer::kSum);
}

TEST(ReduceTest, LongSumsStayAccurate) {
  const std::vector<float> x(6'000'000, 0.1F);
  for (const Device* device : Devices()) {
    for (const int64_t cols : {1, 3, 40}) {
      const int64_t rows = std::ssize(x) / cols;
      std::vector<float> mean(cols);
      Reduce({device, 1}, {{rows, cols}, 1}, Reducer::kSum, DType::kFloat32,
             x.data(), mean.data(), true);
      for (const float got : mean) EXPECT_NEAR(got, 0.1, 1e-7);
    }
  }
}

TEST(ReduceTest, ExtremesKeepNaN) {
  for (const Device* device : Devices()) {
    for (int at = 0; at < 150; ++at) {
      std::vector<float> x(150, 1);
      x[at] = NAN;
      float y = 0;
      Reduce({device, 1}, {{150}, 1}, at % 2 ? Reducer::kMax : Reducer::kMin,
             DType::kFloat32, x.data(), &y);
      ASSERT_TRUE(std::isnan(y)) << at;
    }
  }
}

}  // namespace
}  // namespace doppio::kernels
