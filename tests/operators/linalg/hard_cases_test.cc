// What the checker's well-conditioned examples do not reach: values that repeat
// or vanish, bad scaling, and large norms.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "doppio/proto/net_file.h"
#include "doppio/tests/operators/linalg/hard_matrices.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"

namespace doppio::hard {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

constexpr char kEigh[] = R"(op { type: "Eigh" input: "A" output: ["W", "V"] })";
constexpr char kSvd[] =
    R"(op { type: "SVD" input: "A" output: ["U", "S", "Vh"] })";
constexpr char kQr[] = R"(op { type: "QR" input: "A" output: ["Q", "R"] })";

std::string Op(const char* type, const char* inputs, const char* output,
               const char* more = "") {
  return fmt::format(R"( op {{ type: "{}" input: [{}] output: "{}" {} }})",
                     type, inputs, output, more);
}

// A's gradient, where Y's is `dy` or else all ones.
Tensor GradientOf(const std::string& net, const Tensor& a,
                  const Tensor* dy = nullptr) {
  Workspace workspace;
  workspace.Feed("A", a);
  if (dy) workspace.Feed("dY", *dy);
  workspace.Run(
      WithBackwardPass(ParseNet(net), {{"Y", dy ? "dY" : ""}}, {{"A"}}),
      {.outputs = {"A_grad"}});
  return workspace.Fetch("A_grad");
}

// The largest distance of entries over the largest entry wanted, or NaN.
double Distance(const Tensor& got, const Tensor& want) {
  const std::vector<Complex128> x = Entries(got), y = Entries(want);
  double distance = 0, size = 0;
  for (size_t e = 0; e < y.size(); ++e) {
    if (!std::isfinite(std::abs(x[e]))) return NAN;
    distance = std::max(distance, std::abs(x[e] - y[e]));
    size = std::max(size, std::abs(y[e]));
  }
  return distance / size;
}

// For each matrix, whether it is all NaN. Any other must be finite.
std::vector<bool> NanMatrices(const Tensor& a) {
  const std::vector<Complex128> x = Entries(a);
  const int64_t each = a.size() / a.shape()[0];
  std::vector<bool> all;
  for (auto first = x.begin(); first != x.end(); first += each) {
    all.push_back(std::isnan(first->real()));
    EXPECT_TRUE(std::all_of(first, first + each, [&](Complex128 z) {
      return all.back() ? std::isnan(z.real()) : std::isfinite(std::abs(z));
    }));
  }
  return all;
}

Tensor RandomUnitary(DType type, int64_t count, int64_t m, int64_t k,
                     int seed) {
  return Apply("QR", Draw({Normal({count, m, k})}, Widest(type), seed),
               {"Q", "R"})[0];
}

// A matrix of m by n for each row of `values`, with random vectors. If
// `hermitian` those of both sides are the same.
Tensor WithValues(DType type, int64_t m, int64_t n,
                  const std::vector<double>& values, bool hermitian = false) {
  const int64_t k = std::min(m, n), count = values.size() / k;
  const Tensor u = RandomUnitary(type, count, m, k, 1);
  const Tensor row = Tensor::Of({count, 1, k}, values).Cast(u.dtype());
  const Tensor v = hermitian ? u : RandomUnitary(type, count, n, k, 2);
  return Apply("BatchMatMul", {Apply("Mul", {u, row}, {"Y"})[0], v}, {"Y"},
               {{"adj_b", 1}})[0]
      .Cast(type);
}

Tensor Twice(const Tensor& a) {
  return Apply("Scale", {a}, {"Y"}, {{"scale", 2.0}})[0];
}

class HardCases : public testing::TestWithParam<DType> {
 protected:
  Tensor Drawn(const Shape& shape, int seed = 3) const {
    return Draw({Normal(shape)}, GetParam(), seed)[0];
  }
  double tolerance() const { return 200 * Epsilon(GetParam()); }
};

TEST_P(HardCases, AFunctionOfRepeatedValuesHasItsGradient) {
  const std::vector<double> values = {2, 2, 2, 0, 0, 1, 0, 0, 0};
  const Tensor hermitian = WithValues(GetParam(), 3, 3, values, true);
  EXPECT_LT(Distance(GradientOf(kEigh + Op("Sqr", R"("W")", "Y"), hermitian),
                     Twice(hermitian)),
            tolerance());
  for (const auto& [m, n] : {std::pair{3, 3}, {5, 3}, {3, 5}}) {
    const Tensor a = WithValues(GetParam(), m, n, values);
    EXPECT_LT(
        Distance(GradientOf(kSvd + Op("Sqr", R"("S")", "Y"), a), Twice(a)),
        tolerance());
  }
}

// Rounding parts equal values a little, and more in a large matrix.
TEST_P(HardCases, VectorsOfARepeatedValueGiveNanInThatMatrixAlone) {
  for (const auto& [count, n] :
       {std::pair{64, 2}, {64, 3}, {32, 12}, {8, 30}, {6, 90}}) {
    std::vector<double> values(count * n);
    std::vector<bool> repeats;
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < n; ++j) values[i * n + j] = n + j;
      repeats.push_back(i % 2 == 0);
      if (repeats.back()) values[i * n + n - 2] = values[i * n + n - 1];
    }
    const Tensor a = WithValues(GetParam(), n, n, values, true),
                 dy = Drawn(a.shape());
    EXPECT_EQ(
        NanMatrices(GradientOf(kEigh + Op("Copy", R"("V")", "Y"), a, &dy)),
        repeats)
        << n;
    const std::string polar = kSvd + Op("BatchMatMul", R"("U", "Vh")", "Y");
    EXPECT_EQ(NanMatrices(
                  GradientOf(polar, WithValues(GetParam(), n, n, values), &dy)),
              repeats)
        << n;
  }
}

// Here the quotients are 0 / 0, and taking them as 0 would look plausible.
TEST_P(HardCases, AFunctionOfTheIdentityThroughItsVectorsGivesNan) {
  const Tensor eye = Apply("Eye", {Drawn({1, 3, 3})}, {"Y"})[0];
  const std::string again =
      kEigh + Op("CastLike", R"("W", "V")", "D") +
      Op("Mul", R"("V", "D")", "VD") +
      Op("BatchMatMul", R"("VD", "V")", "Y", R"(arg { name: "adj_b" i: 1 })");
  EXPECT_THAT(NanMatrices(GradientOf(again, eye)), ElementsAre(true));
  EXPECT_THAT(
      NanMatrices(GradientOf(kSvd + Op("Add", R"("U", "Vh")", "Y"), eye)),
      ElementsAre(true));
}

TEST_P(HardCases, QrOfDependentColumnsGivesNan) {
  const std::string again = kQr + Op("BatchMatMul", R"("Q", "R")", "Y");
  for (const auto& [m, n] : {std::pair{3, 3}, {6, 3}, {3, 5}}) {
    const Tensor a = WithValues(GetParam(), m, n, {3, 2, 0, 1, 1, 1, 0, 0, 0});
    EXPECT_THAT(NanMatrices(GradientOf(again, a)),
                ElementsAre(true, false, true));
  }
}

TEST_P(HardCases, AVectorOfAVanishingValueGivesNanUnlessItSpansTheNullSpace) {
  const Tensor tall = WithValues(GetParam(), 5, 3, {3, 2, 0, 3, 2, 1});
  const Tensor wide = Apply("MatrixAdjoint", {tall}, {"Y"})[0];
  const auto squares_of = [&](const char* factor, const Tensor& a,
                              const Shape& shape) {
    const Tensor dy = Apply("Real", {Drawn(shape)}, {"Y"})[0].Cast(GetParam());
    return NanMatrices(GradientOf(
        kSvd + Op("Conj", factor, "C") +
            Op("Mul", fmt::format(R"({}, "C")", factor).c_str(), "Y"),
        a, &dy));
  };
  EXPECT_THAT(squares_of(R"("U")", tall, {2, 5, 3}), ElementsAre(true, false));
  EXPECT_THAT(squares_of(R"("Vh")", wide, {2, 3, 5}), ElementsAre(true, false));
  EXPECT_THAT(squares_of(R"("Vh")", tall, {2, 3, 3}),
              ElementsAre(false, false));
  EXPECT_THAT(squares_of(R"("U")", wide, {2, 3, 3}), ElementsAre(false, false));
}

// At an orthogonal Q it is Q (Q^H G - G^H Q) / 2.
TEST_P(HardCases, ThePolarFactorOfARotationHasItsGradient) {
  const Tensor q = RandomUnitary(GetParam(), 20, 3, 3, 5).Cast(GetParam()),
               g = Drawn(q.shape());
  const Tensor skew =
      Apply("Sub", {Times(q, g, true), Times(g, q, true)}, {"Y"})[0];
  EXPECT_LT(Distance(Twice(GradientOf(Op("PolarFactor", R"("A")", "Y"), q, &g)),
                     Times(q, skew)),
            tolerance());
}

TEST_P(HardCases, LeastSquaresRefusesLowerRankButNotBadScaling) {
  for (const auto& [count, m, n] :
       {std::tuple{203, 3, 2}, {101, 8, 5}, {5, 60, 40}, {3, 4000, 6}}) {
    const Tensor low =
        Times(Drawn({count, m, n - 1}), Drawn({count, n - 1, n}, 4));
    const Tensor scales =
        Apply("Exp", Draw({Uniform({count, 1, n}, -20, 20)}), {"Y"})[0];
    const Tensor full = Drawn({count, m, n}), b = Drawn({m, 1});
    const auto solve = [&](const Tensor& a, bool scaled) {
      return Apply(
          "LeastSquares",
          {scaled ? Apply("Mul", {a, scales.Cast(a.dtype())}, {"Y"})[0] : a, b},
          {"X", "rest", "info"});
    };
    for (const bool scaled : {false, true}) {
      EXPECT_THAT(solve(low, scaled)[2].ToVector<int32_t>(), testing::Each(1))
          << m;
    }
    EXPECT_LT(Distance(solve(full, true)[1], solve(full, false)[1]),
              tolerance());
  }
}

// Sums of equal terms round all one way, which leaves the most of a column that
// ought to vanish.
TEST_P(HardCases, ConstantColumnsAreDependentAtAnyHeight) {
  for (const Device* device : Devices()) {
    for (const auto& [count, m, n] : {std::tuple{17, 200, 4},
                                      {17, 500, 2},
                                      {3, 300, 3},
                                      {2, 4000, 2},
                                      {1, 3000, 34},
                                      {1, 70000, 2}}) {
      // The first column is the sum of the others, which take turns.
      std::vector<double> entries(count * m * n);
      for (int row = 0; row < count * m; ++row) {
        const int own = 1 + Random(m).Below(row, n - 1);
        entries[row * n] = entries[row * n + own] = 1 + 0.1 * (row / m % 17);
      }
      const Tensor a = Tensor::Of({count, m, n}, entries).Cast(GetParam());
      const Tensor info = Apply("LeastSquares", {a, Drawn({m, 1})},
                                {"X", "rest", "info"}, {}, *device)[2];
      EXPECT_THAT(info.ToVector<int32_t>(), testing::Each(1))
          << m << " on " << device->name;
      if (device != &CpuDevice()) continue;
      const Tensor dy = Drawn(a.shape());
      for (const std::string& net : {kQr + Op("Copy", R"("Q")", "Y"),
                                     Op("PolarFactor", R"("A")", "Y")}) {
        EXPECT_THAT(NanMatrices(GradientOf(net, a, &dy)), testing::Each(true))
            << m;
      }
    }
  }
}

// The second of these columns lies beyond the first panel, and so meets it in a
// product.
TEST(HardCases32, ConstantColumnsAreDependentAcrossPanels) {
  constexpr int64_t kRows = 60000, kCols = 33;
  Tensor a = Apply("GaussianFill", {}, {"A"}, {{"shape", {kRows, kCols}}})[0];
  float* const entries = a.data<float>();
  for (int64_t i = 0; i < kRows; ++i)
    entries[i * kCols] = entries[i * kCols + kCols - 1] = 1.3F;
  const std::vector<Tensor> got =
      Apply("LeastSquares", {a, Tensor::Zeros(DType::kFloat32, {kRows, 1})},
            {"X", "rest", "info"}, {}, *Devices().back());
  EXPECT_THAT(got[2].ToVector<int32_t>(), ElementsAre(1));
}

TEST_P(HardCases, AForwardDerivativeThatDoesNotExistIsNan) {
  Workspace workspace;
  workspace.Feed("A", WithValues(GetParam(), 4, 2, {1, 0, 2, 1}));
  workspace.Feed("A_tangent", Drawn({2, 4, 2}));
  workspace.Run(WithForwardDerivative(ParseNet(kQr), {{"Q"}}, {{"A"}}));
  EXPECT_THAT(NanMatrices(workspace.Fetch("Q_tangent")),
              ElementsAre(true, false));
}

TEST_P(HardCases, AnUpdateKeepsLargeEntriesBesideTinyOnes) {
  const double tiny = IsSingle(GetParam()) ? 3e-23 : 2e-162;
  for (const int count : {1, 16}) {
    const Tensor x =
        Tensor::Of<double>({2, 3}, {tiny, 1, 0, 1, 0, 1}).Cast(GetParam());
    const Tensor y =
        Apply("CholeskyUpdate", {Tensor::Zeros(GetParam(), {count, 2, 2}), x},
              {"Y"})[0];
    EXPECT_NEAR(Entries(y)[3].real(), std::numbers::sqrt2, tolerance());
    const Tensor huge =
        Tensor::Of<double>({count, 1, 1}, std::vector<double>(count, 1 / tiny));
    const Tensor both =
        Apply("CholeskyUpdate", {huge.Cast(GetParam()), huge.Cast(GetParam())},
              {"Y"})[0];
    EXPECT_NEAR(Entries(both)[0].real() * tiny, std::numbers::sqrt2,
                tolerance());
  }
}

TEST_P(HardCases, ASubnormalLineLeavesADeterminant) {
  const double tiny = IsSingle(GetParam()) ? 0x1p-135 : 0x1p-1040;
  const Tensor a =
      Tensor::Of<double>({2, 2}, {tiny, 0, 0, -1}).Cast(GetParam());
  const std::vector<Tensor> got = Apply("SLogDet", {a}, {"sign", "log"});
  EXPECT_THAT(Entries(got[0]), ElementsAre(-1.0));
  EXPECT_NEAR(Entries(got[1])[0].real() / std::log(tiny), 1, tolerance());
}

TEST_P(HardCases, TheSecondDerivativeOfAnExponentialIsLinearInItsSeed) {
  const auto second = [&](double scale) {
    const auto scaled = [](const Tensor& x, double by) {
      return Apply("Scale", {x}, {"Y"}, {{"scale", by}})[0];
    };
    Workspace workspace;
    workspace.Feed("A", Drawn({4, 4}));
    workspace.Feed("dY", scaled(Drawn({4, 4}, 4), scale));
    workspace.Run(WithBackwardPass(
        MakeNet({MakeOperator("MatrixExpGradient", {"A", "dY"}, {"Z"})}),
        {{"Z"}}, {{"A"}}));
    return scaled(workspace.Fetch("A_grad"), 1 / scale);
  };
  EXPECT_LT(Distance(second(0x1p60), second(1)), tolerance());
}

// Scaling a column of A by s divides that row of X by s.
TEST_P(HardCases, TheGradientOfLeastSquaresSurvivesBadScaling) {
  const auto gradient = [&](const Tensor& scales) {
    Workspace workspace;
    workspace.Feed("A", Drawn({9, 3}));
    workspace.Feed("B", Drawn({9, 2}, 4));
    workspace.Feed("s", scales.Cast(GetParam()));
    const std::string net =
        Op("Mul", R"("A", "s")", "scaled") +
        Op("LeastSquares", R"("scaled", "B")", "X") +
        Op("Mul", R"("X", "s")", "Y",
           R"(arg { name: "broadcast" i: 1 } arg { name: "axis" i: 0 })");
    workspace.Run(WithBackwardPass(ParseNet(net), {{"Y"}}, {{"A"}}));
    return workspace.Fetch("A_grad");
  };
  EXPECT_LT(Distance(gradient(Tensor::Of<double>({3}, {1e-7, 1, 1e7})),
                     gradient(Tensor::Of<double>({3}, {1, 1, 1}))),
            tolerance());
}

TEST_P(HardCases, DeterminantsNeitherOverflowNorMindScaling) {
  const double big = IsSingle(GetParam()) ? 1e30 : 1e300;
  for (const auto& [count, n] :
       {std::pair{1, 2}, {19, 4}, {17, 20}, {2, 40}, {1, 200}}) {
    const Tensor a =
        WithValues(GetParam(), n, n, std::vector<double>(count * n, 2));
    const std::vector<Tensor> plain = Apply("SLogDet", {a}, {"sign", "log"});
    for (const Shape& shape : {Shape{n, 1}, Shape{1, n}}) {
      std::vector<double> scales(n, big);
      scales[0] = 1 / big;
      const Tensor factors = Tensor::Of(shape, scales).Cast(GetParam());
      const std::vector<Tensor> got =
          Apply("SLogDet", Apply("Mul", {a, factors}, {"Y"}), {"sign", "log"});
      const double want = n * std::numbers::ln2 + (n - 2) * std::log(big);
      EXPECT_LT(Distance(got[0], plain[0]), n * tolerance());
      EXPECT_LT(Distance(got[1],
                         Tensor::Of({count}, std::vector<double>(count, want))),
                tolerance());
    }
  }
}

TEST_P(HardCases, ASingularMatrixHasNoSignAndNoGradient) {
  for (const int n : {2, 30}) {
    std::vector<double> a(2 * n * n);
    for (int i = 1; i < 2 * n; ++i)
      a[i * n + (i + (i % n < 2 ? 1 - 2 * (i % n) : 0)) % n] = 1;
    const Tensor both = Tensor::Of({2, n, n}, a).Cast(GetParam());
    const std::vector<Tensor> got = Apply("SLogDet", {both}, {"sign", "log"});
    EXPECT_THAT(Entries(got[0]), ElementsAre(0.0, -1.0));
    EXPECT_THAT(Entries(got[1]), ElementsAre(-double{INFINITY}, 0.0));
    EXPECT_THAT(
        NanMatrices(GradientOf(
            R"(op { type: "SLogDet" input: "A" output: ["s", "Y"] })", both)),
        ElementsAre(true, false));
  }
}

TEST_P(HardCases, ExponentialsOfAnyNorm) {
  for (const int64_t n : {3, 40}) {
    for (const double norm : {1e-20, 0.9, 7.0, 60.0}) {
      std::vector<double> values(2 * n), exponentials;
      for (int64_t e = 0; e < 2 * n; ++e) {
        values[e] = e < n ? norm * std::cos(e)
                          : -norm + std::min(norm, 0.1) * std::sin(e);
        exponentials.push_back(std::exp(values[e]));
      }
      for (const int64_t first : {int64_t{0}, n}) {
        const auto matrix = [&](const std::vector<double>& x, DType type) {
          return WithValues(type, n, n,
                            {x.begin() + first, x.begin() + first + n}, true);
        };
        EXPECT_LT(
            Distance(Apply("MatrixExp", {matrix(values, GetParam())}, {"Y"})[0],
                     matrix(exponentials, Widest(GetParam()))),
            20 * Epsilon(GetParam()) * std::max(norm, 1.0))
            << n << " at " << norm;
      }
    }
  }
}

// By its norm alone it would be squared 27 times, and lose its diagonal.
TEST_P(HardCases, AnExponentialFarFromNormalKeepsItsDigits) {
  const Tensor a = Tensor::Of<double>({2, 2}, {1, 1e8, 0, -1}).Cast(GetParam());
  const std::vector<Complex128> y = Entries(Apply("MatrixExp", {a}, {"Y"})[0]);
  EXPECT_THAT(
      (std::vector{y[0].real(), y[1].real() / 1e8, y[2].real(), y[3].real()}),
      Pointwise(DoubleNear(30 * tolerance()),
                {std::exp(1), std::sinh(1), 0.0, std::exp(-1)}));
}

TEST_P(HardCases, ADowndateUndoesAnUpdateAndFailsAlone) {
  for (const auto& [count, n] : {std::pair{21, 5}, {3, 70}}) {
    const Tensor l =
        Apply("Cholesky", Draw({PositiveDefinite({count, n, n})}, GetParam()),
              {"L"})[0];
    const Tensor x = Drawn({count, n, 2});
    const Tensor updated = Apply("CholeskyUpdate", {l, x}, {"Y"})[0];
    const auto downdate = [&](const Tensor& columns) {
      return Apply("CholeskyUpdate", {updated, columns}, {"Y", "info"},
                   {{"downdate", 1}});
    };
    EXPECT_LT(Distance(downdate(x)[0], l), tolerance());
    std::vector<double> scales(count, 1);
    std::vector<bool> fails(count, false);
    scales[1] = 30;
    fails[1] = true;
    const auto got = downdate(
        Apply("Mul", {x, Tensor::Of({count, 1, 1}, scales).Cast(GetParam())},
              {"Y"})[0]);
    EXPECT_EQ(NanMatrices(got[0]), fails);
    EXPECT_GT(got[1].data<int32_t>()[1], 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, HardCases, testing::ValuesIn(kMatrixTypes),
                         [](const auto& info) {
                           return std::string(Name(info.param));
                         });

// Differences are the judge where a derivative exists beside ones that do not.
TEST(HardCases64, TheLeadingVectorOfALowRankMatrixHasItsGradient) {
  const Tensor a = WithValues(DType::kFloat64, 4, 4, {5, 0, 0, 0}, true);
  const Tensor dy = Tensor::Of<double>(
      {1, 4, 4}, {0, 0, 0, 1, 0, 0, 0, -2, 0, 0, 0, 3, 0, 0, 0, 1});
  const Tensor direction = WithValues(DType::kFloat64, 4, 4, {1, 2, 3, 4});
  const Tensor move =
      Apply("Add", {direction, Apply("MatrixAdjoint", {direction}, {"Y"})[0]},
            {"Y"})[0];
  const auto dot = [](const Tensor& x, const Tensor& y) {
    return Apply("SumElements", Apply("Mul", {x, y}, {"Y"}), {"Y"})[0]
        .data<double>()[0];
  };
  const auto loss = [&](double step) {
    const Tensor moved =
        Apply("Add", {a, Apply("Scale", {move}, {"Y"}, {{"scale", step}})[0]},
              {"Y"})[0];
    return dot(Apply("Eigh", {moved}, {"W", "V"})[1], dy);
  };
  constexpr double kStep = 0x1p-18;
  EXPECT_NEAR(dot(GradientOf(kEigh + Op("Copy", R"("V")", "Y"), a, &dy), move),
              (loss(kStep) - loss(-kStep)) / (2 * kStep), 1e-8);
}

}  // namespace
}  // namespace doppio::hard
