#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

Tensor Filled(const char* type, const Arguments& args, int64_t seed = 0,
              int threads = 1) {
  Workspace workspace;
  workspace.Seed(seed);
  workspace.Run(MakeOperator(type, {}, {"Y"}, args), {.threads = threads});
  return workspace.Fetch("Y");
}

TEST(RandomFills, HaveTheirMomentsOnAnyNumberOfThreads) {
  struct Case {
    const char* type;
    Arguments args;
    double mean, variance;
  };
  for (const Case& c : std::vector<Case>{
           {"UniformFill", {{"min", 1.0}, {"max", 4.0}}, 2.5, 0.75},
           {"UniformIntFill", {{"min", -1}, {"max", 3}}, 1, 2},
           {"GaussianFill", {{"mean", -2.0}, {"std", 3.0}}, -2, 9},
           {"XavierFill", {}, 0, 1.0 / (50 * 10)},
           {"MSRAFill", {}, 0, 2.0 / (200 * 10)}}) {
    SCOPED_TRACE(c.type);
    const Arguments args = c.args.With({"shape", {200, 50, 10}});
    const Tensor y = Filled(c.type, args);
    EXPECT_EQ(y, Filled(c.type, args, 0, 3));
    EXPECT_NE(y, Filled(c.type, args, 1));
    double mean = 0, variance = 0;
    const auto n = static_cast<double>(y.size());
    for (const double x : y.Cast(DType::kFloat64).ToVector<double>()) {
      mean += x / n;
      variance += (x - c.mean) * (x - c.mean) / n;
    }
    // Five standard errors.
    EXPECT_NEAR(mean, c.mean, 5 * std::sqrt(c.variance / n));
    EXPECT_NEAR(variance, c.variance, 5 * c.variance * std::sqrt(2 / n));
  }
}

TEST(RandomFills, DifferWithinANet) {
  Workspace workspace;
  workspace.Run(
      MakeNet({MakeOperator("UniformFill", {}, {"A"}, {{"shape", {9}}}),
               MakeOperator("UniformFill", {}, {"B"}, {{"shape", {9}}})}));
  EXPECT_NE(workspace.Fetch("A"), workspace.Fetch("B"));
}

TEST(UniformFill, StaysBelowItsUpperBound) {
  const float next = std::nextafter(1.0F, 2.0F);
  const Tensor y = Filled(
      "UniformFill", {{"shape", {99}}, {"min", 1.0}, {"max", double{next}}});
  EXPECT_THAT(y.ToVector<float>(), testing::Each(1.0F));
}

TEST(ConstantFill, KeepsAllBitsOfAnInteger) {
  constexpr int64_t kLarge = (int64_t{1} << 62) + 1;
  EXPECT_EQ(Filled("ConstantFill", {{"value", kLarge}}),
            Tensor::Scalar(kLarge));
}

TEST(ConstantFill, RefusesAbsurdSizes) {
  constexpr int64_t kVast = int64_t{1} << 40;
  for (const std::vector<int64_t>& shape : std::vector<std::vector<int64_t>>{
           {kVast, 1024}, {kVast, kVast}, {kVast << 22}, {-3}}) {
    EXPECT_THAT(ErrorOf([&] { Filled("ConstantFill", {{"shape", shape}}); }),
                testing::HasSubstr("ConstantFill"));
  }
}

}  // namespace
}  // namespace doppio
