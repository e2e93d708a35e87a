// Seeded matrices for MatrixSolve, and what each device must make of them.

#ifndef DOPPIO_TESTS_OPERATORS_LINALG_SINGULAR_MATRICES_H_
#define DOPPIO_TESTS_OPERATORS_LINALG_SINGULAR_MATRICES_H_

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "doppio/tests/operators/linalg/apply.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio::singular {

// Multiplies by factors between e^-reach and e^reach that broadcast from
// `shape`.
inline Tensor BadlyScaled(const Tensor& a, const Shape& shape, int64_t seed,
                          double reach = 20) {
  const Tensor logs =
      Draw({Uniform(shape, -reach, reach)}, DType::kFloat64, seed)[0];
  const Tensor factors = Apply("Exp", {logs}, {"Y"})[0].Cast(a.dtype());
  return Apply("Mul", {a, factors}, {"Y"})[0];
}

// Products of rank n - 1 and n / 2, as they are and badly scaled.
inline void ExpectProductsRefused(const Device& device, DType type,
                                  int64_t count, int64_t n) {
  SCOPED_TRACE(
      fmt::format("{} of order {} in {} on {}", count, n, type, device.name));
  for (const int64_t rank : {n - 1, n / 2}) {
    const auto drawn = Draw(
        {Normal({count, n, rank}), Normal({count, rank, n}), Normal({n, 1})},
        type, n);
    const Tensor product = Times(drawn[0], drawn[1]);
    for (const Tensor& a : {product, BadlyScaled(product, {count, n, 1}, 1),
                            BadlyScaled(product, {count, 1, n}, 2)}) {
      const auto results = Apply("MatrixSolve", {a, drawn[2]}, {"X", "info"},
                                 {{"adjoint", rank % 2}}, device);
      EXPECT_EQ(std::ranges::count(results[1].ToVector<int32_t>(), 1), count);
    }
    EXPECT_THAT(
        ErrorOf([&] { Apply("MatrixInverse", {product}, {"Y"}, {}, device); }),
        testing::HasSubstr("is singular"));
  }
}

// With D badly scaled, D G X = D G Y and G D X = G Y have the solutions Y and
// Y / D. So have the same systems when given by their adjoints.
inline void ExpectBadScalingSolved(const Device& device, DType type,
                                   int64_t count, int64_t n) {
  SCOPED_TRACE(
      fmt::format("{} of order {} in {} on {}", count, n, type, device.name));
  const auto drawn = Draw(
      {WellConditioned({count, n, n}), Uniform({count, n, 2}, 1, 2)}, type, n);
  const Tensor &g = drawn[0], &y = drawn[1], b = Times(g, y);
  const Shape rows = {count, n, 1}, columns = {count, 1, n};
  const std::vector<Complex128> expected = Entries(y);
  const double tolerance =
      type == DType::kFloat32 || type == DType::kComplex64 ? 1e-4 : 1e-12;
  for (const bool adjoint : {false, true}) {
    const auto solve = [&](Tensor a, const Tensor& right) {
      if (adjoint) a = Apply("MatrixAdjoint", {a}, {"Y"})[0];
      return Apply("MatrixSolve", {a, right}, {"X"}, {{"adjoint", adjoint}},
                   device)[0];
    };
    for (const Tensor& x :
         {solve(BadlyScaled(g, rows, 3), BadlyScaled(b, rows, 3)),
          BadlyScaled(solve(BadlyScaled(g, columns, 3), b), rows, 3)}) {
      const std::vector<Complex128> got = Entries(x);
      for (size_t i = 0; i < got.size(); ++i) {
        ASSERT_LT(std::abs(got[i] - expected[i]), tolerance) << i;
      }
    }
  }
}

// With T = tridiag(1, 4, 1) and R and C badly scaled, R T C X = R T Y has the
// solution Y / C. Partial pivoting alone often gets some components wrong.
inline void ExpectSparseSystemsSolved(const Device& device, DType type,
                                      int64_t count, int64_t n) {
  SCOPED_TRACE(
      fmt::format("{} of order {} in {} on {}", count, n, type, device.name));
  std::vector<double> band(n * n);
  for (int64_t e = 0; e < n * n; ++e)
    band[e] = e / n == e % n ? 4 : std::abs(e / n - e % n) == 1;
  const Tensor t = Tensor::Of({n, n}, band).Cast(type);
  const Tensor y = Draw({Uniform({count, n, 2}, 1, 2)}, type, n)[0];
  const Shape rows = {count, n, 1}, columns = {count, 1, n};
  const std::vector<Complex128> expected = Entries(y);
  const double tolerance =
      type == DType::kFloat32 || type == DType::kComplex64 ? 1e-4 : 1e-12;
  // R is C, or else another draw.
  for (const auto& [seed, reach] : {std::pair{4, 20}, {5, 8}}) {
    Tensor a =
        BadlyScaled(BadlyScaled(t, rows, seed, reach), columns, 4, reach);
    const Tensor b = BadlyScaled(Times(t, y), rows, seed, reach);
    for (const bool adjoint : {false, true}) {
      if (adjoint) a = Apply("MatrixAdjoint", {a}, {"Y"})[0];
      const Tensor x = Apply("MatrixSolve", {a, b}, {"X"},
                             {{"adjoint", adjoint}}, device)[0];
      const std::vector<Complex128> got =
          Entries(BadlyScaled(x, rows, 4, reach));
      for (size_t i = 0; i < got.size(); ++i)
        ASSERT_LT(std::abs(got[i] - expected[i]), tolerance) << i;
    }
  }
}

// Matrix 1 is singular, and matrix 2 holds a NaN, which is no failure.
inline void ExpectInfoToIsolate(const Device& device, DType type, int64_t count,
                                int64_t n) {
  SCOPED_TRACE(
      fmt::format("{} of order {} in {} on {}", count, n, type, device.name));
  const Tensor sound = Draw({WellConditioned({count, n, n})}, type)[0];
  std::vector<Complex128> entries = Entries(sound);
  for (int64_t j = 0; j < n; ++j)
    entries[n * n + j] = 0.3 * entries[n * n + n + j];
  entries[2 * n * n + n] = NAN;
  const Tensor a = Tensor::Of(sound.shape(), entries).Cast(type);
  const auto results = Apply("MatrixInverse", {a}, {"Y", "info"}, {}, device);
  std::vector<int32_t> info(count);
  info[1] = 1;
  EXPECT_EQ(results[1].ToVector<int32_t>(), info);
  const auto got = Entries(results[0]);
  const auto expected =
      Entries(Apply("MatrixInverse", {sound}, {"Y"}, {}, device)[0]);
  for (int64_t e = 0; e < a.size(); ++e) {
    const int64_t matrix = e / n / n;
    if (matrix == 1 || e == 2 * n * n) {
      ASSERT_TRUE(std::isnan(got[e].real())) << e;
    } else if (matrix != 2) {
      ASSERT_EQ(got[e], expected[e]) << e;
    }
  }
  EXPECT_THAT(ErrorOf([&] { Apply("MatrixInverse", {a}, {"Y"}, {}, device); }),
              testing::HasSubstr("matrix [1] is singular"));
}

}  // namespace doppio::singular

#endif  // DOPPIO_TESTS_OPERATORS_LINALG_SINGULAR_MATRICES_H_
