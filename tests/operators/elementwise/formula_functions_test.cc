// What Formula's examples cannot show, since they are real.

#include <gmock/gmock.h>

#include <numbers>

#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using testing::ElementsAre;

OperatorDef FormulaOfTwo(const char* formula) {
  return MakeOperator("Formula", {"a", "b"}, {"y"}, {{"formula", formula}});
}

template <class T>
std::vector<T> Evaluated(const char* formula, const std::vector<T>& a,
                         const std::vector<T>& b) {
  Workspace workspace;
  workspace.Feed("a", Tensor::Of({std::ssize(a)}, a));
  workspace.Feed("b", Tensor::Of({std::ssize(b)}, b));
  workspace.Run(MakeNet({FormulaOfTwo(formula)}));
  return workspace.Fetch("y").ToVector<T>();
}

TEST(FormulaFunctions, LeaveTheirNamesToVariables) {
  EXPECT_THAT(Evaluated<double>("a, b -> a * pi", {1}, {0}),
              ElementsAre(std::numbers::pi));
  EXPECT_THAT(Evaluated<double>("pi, fmod -> fmod(pi, fmod)", {7}, {4}),
              ElementsAre(3));
  EXPECT_THAT(Evaluated<double>("a, b -> pi = a + b; pi", {7}, {4}),
              ElementsAre(11));
}

TEST(FormulaFunctions, ShiftByAnyCount) {
  const std::vector<int32_t> counts = {0, 1, 31, 32, 1000, -1};
  EXPECT_THAT(Evaluated("a, b -> shl(a, b)", {-3}, counts),
              ElementsAre(-3, -6, INT32_MIN, 0, 0, 0));
  EXPECT_THAT(Evaluated("a, b -> shr(a, b)", {-3}, counts),
              ElementsAre(-3, -2, -1, -1, -1, -1));
  EXPECT_THAT(Evaluated("a, b -> shr(a, b)", {INT32_MAX}, counts),
              ElementsAre(INT32_MAX, INT32_MAX / 2, 0, 0, 0, 0));
  EXPECT_THAT(Evaluated<int64_t>("a, b -> shl(a, b)", {1}, {40, 63, 64}),
              ElementsAre(int64_t{1} << 40, INT64_MIN, 0));
  EXPECT_THAT(Evaluated<uint8_t>("a, b -> shr(bitnot(a), b)", {0}, {7, 8}),
              ElementsAre(1, 0));
  EXPECT_THROW(Evaluated<float>("a, b -> bitand(a, b)", {1}, {1}), Error);
}

TEST(FormulaFunctions, TakeRemaindersOfAnyIntegers) {
  EXPECT_THAT(
      Evaluated<int64_t>("a, b -> fmod(a, b)", {-7, 7, INT64_MIN}, {3, -3, -1}),
      ElementsAre(-1, 1, 0));
  EXPECT_THROW(Evaluated<int32_t>("a, b -> fmod(a, b)", {1}, {0}), Error);
}

TEST(FormulaFunctions, GiveTheModulusAndItsDerivatives) {
  EXPECT_THAT(
      Evaluated<Complex64>("a, b -> cabs(a)", {{0x3p100, 0x4p100}}, {0}),
      ElementsAre(Complex64(0x5p100)));
  const Sample z = Uniform({5}, 1, 2).As(DType::kComplex128);
  EXPECT_TRUE(PassesChecks(
      FormulaOfTwo("a, b -> cabs(a * b + conj(a) * a * a) * b"), Draw({z, z}),
      {}, {.checks = {Check::kContract, Check::kGradient, Check::kSecond}}));
}

}  // namespace
}  // namespace doppio
