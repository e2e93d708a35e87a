// What MatrixSolve and MatrixInverse call singular, and what they do not.

#include <utility>

#include "doppio/tests/operators/linalg/singular_matrices.h"
#include "doppio/workspace/backward.h"

namespace doppio::singular {
namespace {

// Batches and orders on both sides of each change of method.
void ForEachMethod(void (*expect)(const Device&, DType, int64_t, int64_t)) {
  for (const Device* device : Devices()) {
    for (const DType type : kMatrixTypes) {
      for (const auto& [count, n] : {std::pair{203, 2},
                                     {203, 3},
                                     {101, 6},
                                     {3, 6},
                                     {35, 20},
                                     {11, 21},
                                     {9, 31},
                                     {5, 50},
                                     {9, 62},
                                     {3, 70}}) {
        expect(*device, type, count, n);
      }
    }
  }
  expect(CpuDevice(), DType::kFloat32, 3, 300);
  expect(CpuDevice(), DType::kComplex64, 3, 150);
}

TEST(Singular, ProductsOfLowerRankAreRefused) {
  ForEachMethod(ExpectProductsRefused);
}

TEST(Singular, BadlyScaledMatricesAreSolved) {
  ForEachMethod(ExpectBadScalingSolved);
}

TEST(Singular, SparseMatricesScaledOnBothSidesAreSolved) {
  ForEachMethod(ExpectSparseSystemsSolved);
}

TEST(Singular, InfoMarksThatMatrixAlone) { ForEachMethod(ExpectInfoToIsolate); }

// Their condition numbers are 5e5 at order 5, 5e8 at 7, 2e13 at 10 and 6e17 at
// 13.
TEST(Singular, HilbertMatricesAreSolvedWhileDigitsAreLeft) {
  const auto info = [](DType type, int64_t count, int64_t n) {
    std::vector<double> a(count * n * n);
    for (int64_t e = 0; e < std::ssize(a); ++e) {
      const int64_t denominator = e / n % n + e % n + 1;
      a[e] = 1.0 / denominator;
    }
    return Apply("MatrixInverse", {Tensor::Of({count, n, n}, a).Cast(type)},
                 {"Y", "info"})[1]
        .ToVector<int32_t>();
  };
  for (const int64_t count : {1, 16}) {
    EXPECT_THAT(info(DType::kFloat32, count, 5), testing::Each(0));
    EXPECT_THAT(info(DType::kFloat32, count, 7), testing::Each(1));
    EXPECT_THAT(info(DType::kFloat64, count, 10), testing::Each(0));
    EXPECT_THAT(info(DType::kFloat64, count, 13), testing::Each(1));
  }
}

TEST(Singular, InfoKeepsTheBackwardPassFromFailing) {
  Workspace workspace;
  workspace.Feed("A", Tensor::Of<float>({2, 2, 2}, {1, 2, 2, 4, 2, 0, 0, 4}));
  workspace.Feed("B", Tensor::Of<float>({2, 2, 1}, {1, 1, 1, 1}));
  workspace.Run(
      WithBackwardPass(
          MakeNet({MakeOperator("MatrixSolve", {"A", "B"}, {"X", "info"})}),
          {{"X"}}, {{"B"}}),
      {.outputs = {"B_grad"}});
  EXPECT_THAT(
      workspace.Fetch("B_grad").ToVector<float>(),
      testing::ElementsAre(testing::IsNan(), testing::IsNan(), 0.5, 0.25));
}

}  // namespace
}  // namespace doppio::singular
