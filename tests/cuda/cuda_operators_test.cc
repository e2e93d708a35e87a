// The CUDA device against the CPU.

#include <cmath>

#include "doppio/tests/cuda/device.h"
#include "doppio/tests/operators/error_codes.h"
#include "doppio/tests/operators/linalg/singular_matrices.h"
#include "doppio/tests/workspace/check/random_net.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The contract includes that the device refuses what the CPU does.
CheckOptions WithContract() {
  CheckOptions options = AgainstCpu();
  options.checks.push_back(Check::kContract);
  return options;
}
DOPPIO_CHECK_OPERATORS(EveryOperator, WithContract());

TEST(RandomNets, AndTheirBackwardPassesAgree) {
  for (int64_t seed = 0; seed < 60; ++seed) {
    const RandomNet net(seed);
    const CheckReport report = net.Check(AgainstCpu());
    EXPECT_TRUE(Passed({report}))
        << ReportsAsText({report}) << NetAsText(net.net());
  }
}

TEST(BadData, GivesTheCodeOfItsKind) { ExpectErrorCodes(Cuda()); }

// Sizes that the operators' examples do not reach.

TEST(Sizes, MatricesForTheLibraries) {
  for (const Shape& shape : {Shape{160, 160}, Shape{2, 160, 160}}) {
    ExpectAgreement({DType::kFloat32, DType::kComplex128},
                    {{"Cholesky", {PositiveDefinite(shape)}},
                     {"LogDet", {PositiveDefinite(shape)}},
                     {"CholeskyGradient", {WellConditioned(shape), Any(shape)}},
                     {"CholeskyInverse", {WellConditioned(shape)}}});
  }
  for (const int adjoint : {0, 1}) {
    ExpectAgreement({DType::kFloat64, DType::kComplex64},
                    {{"MatrixSolve",
                      {WellConditioned({2, 1, 130, 130}), Any({2, 130, 3})},
                      {{"adjoint", adjoint}}},
                     {"TriangularSolve",
                      {WellConditioned({2, 1, 40, 40}), Any({3, 40, 5})},
                      {{"adjoint", adjoint}, {"lower", 0}}},
                     {"TriangularSolve",
                      {WellConditioned({40, 40}), Any({40, 5})},
                      {{"adjoint", adjoint}}}});
  }
  ExpectAgreement(
      {DType::kFloat32},
      {{"Cholesky", {PositiveDefinite({2, 260, 260})}},
       {"TriangularSolve", {WellConditioned({2, 260, 260}), Any({260, 2})}}});
}

TEST(Sizes, BatchesBeyondAGrid) {
  constexpr int64_t kCount = 65537;
  ExpectAgreement(
      {DType::kFloat32},
      {{"BatchMatMul", {Any({kCount, 2, 1}), Any({kCount, 1, 2})}},
       {"MatrixSolve", {WellConditioned({kCount, 2, 2}), Any({2, 1})}},
       {"TTContractionGradient",
        {Any({kCount * 2}), Any({1, 1}), Any({kCount * 2})},
        {{"K", 1}, {"M", 1}, {"N", 2}},
        2},
       {"ReduceMean", {Any({70, 2, 4100})}, {{"axes", {0, 2}}}}});
}

TEST(Sizes, TransposesInTiles) {
  ExpectAgreement(
      {DType::kFloat32, DType::kFloat64, DType::kComplex128},
      {{"Transpose", {Any({70, 45})}},
       {"Transpose", {Any({3, 33, 2, 64})}, {{"axes", {2, 3, 0, 1}}}},
       {"Transpose", {Booleans({9, 130})}}});
  ExpectAgreement({DType::kComplex64}, {{"MatrixAdjoint", {Any({2, 40, 31})}}});
}

TEST(Sizes, ReductionsOfEveryTiling) {
  for (const Shape& shape : {Shape{3, 70'000, 1}, Shape{700, 9, 1},
                             Shape{2, 2100, 37}, Shape{5, 300, 3}}) {
    ExpectAgreement({DType::kFloat32},
                    {{"ReduceSum", {Uniform(shape, 0, 1)}, {{"axes", {1}}}},
                     {"ReduceMin", {Any(shape)}, {{"axes", {1}}}},
                     // With many ties, of which the first must win.
                     {"ArgMax", {Integers(shape, 0, 50)}, {{"axis", 1}}},
                     {"Softmax", {Any(shape)}}});
  }
}

TEST(Sizes, FormulasThatBroadcastAndFillTheRegisters) {
  // Each product is needed until the last sum.
  std::string terms = "a";
  for (int i = 2; i < 28; ++i)
    terms = fmt::format("(a + {}) * b + ({})", i, terms);
  ExpectAgreement({DType::kFloat32, DType::kComplex128},
                  {{"Formula",
                    {Any({3, 1, 7, 1, 11}), Any({5, 7, 2, 1})},
                    {{"formula", "a, b -> " + terms}}},
                   {"Formula",
                    {Any({129, 3}), Any({}), Any({129, 1})},
                    {{"formula", "a, b, c -> a * b - c"}}}});
}

TEST(Sizes, RowsThatManyIndicesName) {
  for (const int64_t rows : {1, 3, 500}) {
    ExpectAgreement(
        {DType::kFloat32, DType::kComplex128},
        {{"SparseToDense",
          {Integers({5000}, -rows, rows), Uniform({5000, 3}, 0, 1),
           Any({rows, 3})}},
         {"SparseToDense",
          {Integers({200}, 0, rows), Any({2, 200}), Any({2, rows})},
          {{"axis", 1}}},
         {"SparseToDense",
          {Integers({3, 100}, 0, rows), Any({3, 100}), Any({3, rows})},
          {{"axis", 1}, {"match_outer", 1}}}});
  }
}

// The blocks end inside an image.
TEST(Sizes, PatchesInSeveralBlocks) {
  const Sample x = Any({2, 1, 150, 140}), w = Any({1, 1, 21, 21});
  const Arguments args = {{"pads", {10, 9, 10, 11}}};
  ExpectAgreement({DType::kFloat32}, {{"Conv", {x, w}, args},
                                      {"ConvGradient", {x, w, x}, args, 3}});
}

TEST(Sizes, SmallMatricesForEverySizeOfTeam) {
  for (const int64_t n : {1, 2, 3, 7, 16, 17, 33, 110}) {
    const Shape shape = {n < 100 ? 70 : 2, n, n};
    ExpectAgreement(
        {DType::kFloat32},
        {{"Cholesky", {PositiveDefinite(shape)}},
         {"CholeskyGradient", {WellConditioned(shape), Any(shape)}}});
  }
}

TEST(MatrixSolve, TellsSingularFromBadlyScaled) {
  for (const DType type : kMatrixTypes) {
    singular::ExpectProductsRefused(Cuda(), type, 1, 5);
    for (const auto& [count, n] : {std::pair{9, 4}, {3, 130}}) {
      if (n > 128 && type != DType::kFloat32) continue;
      singular::ExpectProductsRefused(Cuda(), type, count, n);
      singular::ExpectBadScalingSolved(Cuda(), type, count, n);
      singular::ExpectSparseSystemsSolved(Cuda(), type, count, n);
      singular::ExpectInfoToIsolate(Cuda(), type, count, n);
    }
  }
}

// Matrix 0 is sound. Matrix 1 has `entry` as the third of its diagonal.
Tensor WithBadPivot(int64_t n, float entry) {
  Tensor a = Tensor::Zeros(DType::kFloat32, {2, n, n});
  for (int64_t i = 0; i < 2 * n; ++i)
    a.data<float>()[i * n + i % n] = i == n + 2 ? entry : 4;
  return a;
}

TEST(Cholesky, KeepsTheContractOfInfoAtEverySize) {
  for (const int64_t n : {5, 160}) {
    for (const float entry : {-0.001F, 0.0F, NAN, INFINITY}) {
      Workspace w;
      w.Feed("A", WithBadPivot(n, entry));
      w.Run(MakeOperator("Cholesky", {"A"}, {"L", "info"}),
            {.device = &Cuda()});
      EXPECT_THAT(w.Fetch("info").ToVector<int32_t>(), ElementsAre(0, 3));
      const std::vector<float> l = w.Fetch("L").ToVector<float>();
      EXPECT_EQ(l[0], 2);
      EXPECT_EQ(std::ranges::count_if(l, [](float x) { return std::isnan(x); }),
                n * n);
      EXPECT_THAT(
          [&] {
            w.Run(MakeOperator("Cholesky", {"A"}, {"L"}), {.device = &Cuda()});
          },
          ThrowsMessage<Error>(
              AllOf(HasSubstr("op 0 Cholesky"),
                    HasSubstr("matrix [1], the leading minor of order 3"))));
    }
    EXPECT_TRUE(AgreesAcrossDevices(
        MakeOperator("Cholesky", {"A"}, {"L", "info", "added"},
                     {{"jitter", 1e-5}}),
        {WithBadPivot(n, -0.001F)}, AgainstCpu()));
  }
}

}  // namespace
}  // namespace doppio
