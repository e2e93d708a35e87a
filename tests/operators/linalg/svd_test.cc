// The SVD of matrices whose values repeat, cluster and vanish.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

double LargestModulus(const Tensor& a) {
  double largest = 0;
  for (const Complex128 x : a.Cast(DType::kComplex128).ToVector<Complex128>()) {
    if (!(std::abs(x) <= largest) && !std::isnan(largest))
      largest = std::abs(x);
  }
  return largest;
}

// Factors that are orthonormal and give A back prove the values right.
void ExpectDecomposed(const Tensor& a) {
  SCOPED_TRACE(a.type().ToString());
  const int64_t k = std::min(a.shape()[-2], a.shape()[-1]);
  Tensor identity = Tensor::Zeros(DType::kFloat64, {k, k});
  for (int64_t i = 0; i < k; ++i) identity.data<double>()[i * k + i] = 1;
  Workspace w;
  w.Feed("A", a);
  w.Feed("I", identity.Cast(a.dtype()));
  w.Run(MakeOperator("SVD", {"A"}, {"", "alone"}));
  w.Run(MakeNet(
      {MakeOperator("SVD", {"A"}, {"U", "S", "Vh"}),
       MakeOperator("CastLike", {"alone", "A"}, {"values"}),
       MakeOperator("ExpandDims", {"values"}, {"row"}, {{"dims", {1}}}),
       MakeOperator("Mul", {"U", "row"}, {"US"}),
       MakeOperator("BatchMatMul", {"US", "Vh"}, {"USVh"}),
       MakeOperator("BatchMatMul", {"U", "U"}, {"UhU"}, {{"adj_a", 1}}),
       MakeOperator("BatchMatMul", {"Vh", "Vh"}, {"VhV"}, {{"adj_b", 1}}),
       MakeOperator("Sub", {"USVh", "A"}, {"residual"}),
       MakeOperator("Sub", {"UhU", "I"}, {"left"}),
       MakeOperator("Sub", {"VhV", "I"}, {"right"})}));
  EXPECT_LE(LargestModulus(w.Get("residual")),
            1e-13 * LargestModulus(w.Get("S")));
  EXPECT_LT(LargestModulus(w.Get("left")), 1e-13);
  EXPECT_LT(LargestModulus(w.Get("right")), 1e-13);
  const std::vector<double> values = w.Get("S").ToVector<double>();
  EXPECT_EQ(w.Get("alone").ToVector<double>(), values);
  for (auto first = values.rbegin(); first != values.rend(); first += k) {
    EXPECT_TRUE(*first >= 0 && std::is_sorted(first, first + k));
  }
}

// Of zeros, with about `per_row` ones in each row.
Tensor SparseOnes(const Shape& shape, double per_row, uint64_t seed) {
  Tensor a(DType::kFloat64, shape);
  double* const entries = a.data<double>();
  for (int64_t e = 0; e < a.size(); ++e) {
    entries[e] = Random(seed).Uniform(e) * shape[-1] < per_row;
  }
  return a;
}

TEST(Svd, OfSparseMatrices) {
  for (const Shape& shape :
       {Shape{300, 19, 19}, Shape{200, 25, 25}, Shape{50, 40, 23},
        Shape{50, 17, 60}, Shape{4, 130, 130}}) {
    for (const int per_row : {1, 2}) {
      const Tensor a = SparseOnes(shape, per_row, per_row);
      ExpectDecomposed(a);
      if (per_row == 1) ExpectDecomposed(a.Cast(DType::kComplex128));
    }
  }
}

// Bidiagonal already, so that the merges meet these very numbers.
TEST(Svd, OfGradedAndClusteredBidiagonalMatrices) {
  constexpr int64_t kCount = 300, kOrder = 24;
  constexpr double kEntries[] = {0,    1,      -1,     1 + 1e-15,
                                 1e-8, -1e-16, 1e-170, 1e-310};
  Tensor a = Tensor::Zeros(DType::kFloat64, {kCount, kOrder, kOrder});
  for (int64_t row = 0; row < kCount * kOrder; ++row) {
    const int64_t i = row % kOrder, choices = 2 + row / kOrder % 7;
    for (int64_t j = i; j < std::min(i + 2, kOrder); ++j) {
      const int64_t e = row * kOrder + j;
      a.data<double>()[e] = kEntries[Random(0).Below(e, choices)];
    }
  }
  ExpectDecomposed(a);
}

TEST(Svd, OfLowRankProducts) {
  for (const DType type : {DType::kFloat64, DType::kComplex128}) {
    for (const int64_t rank : {1, 5, 30}) {
      const auto factors =
          Draw({Normal({10, 33, rank}), Normal({10, rank, 33})}, type);
      Workspace w;
      w.Feed("X", factors[0]);
      w.Feed("Y", factors[1]);
      w.Run(MakeOperator("BatchMatMul", {"X", "Y"}, {"A"}));
      ExpectDecomposed(w.Get("A"));
    }
  }
}

}  // namespace
}  // namespace doppio
