// The linear-algebra kernels on every device, at sizes on both sides of each
// change of method. Results are judged by their residuals.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/solve.h"
#include "doppio/operators/linalg/plain_matrix.h"

namespace doppio::kernels {
namespace {

using linalg::PlainMatrix;

template <class T>
class LinalgKernels : public testing::Test {};
using Types = testing::Types<float, double, Complex64, Complex128>;
TYPED_TEST_SUITE(LinalgKernels, Types);

template <class T>
constexpr double kTolerance = sizeof(RealOf<T>) == 4 ? 1e-5 : 1e-13;

template <class T>
std::vector<Context> Contexts() {
  std::vector<Context> contexts = {{&CpuDevice(), 1}, {&CpuDevice(), 3}};
  for (const Device* device : Devices()) {
    if (device->is_host()) contexts.push_back({device, 2});
  }
  return contexts;
}

template <class T>
std::vector<T> Draw(int64_t size, uint64_t seed, double scale = 1) {
  std::vector<T> values(size);
  auto* parts = reinterpret_cast<RealOf<T>*>(values.data());
  for (int64_t i = 0; i < size * (kIsComplex<T> ? 2 : 1); ++i) {
    parts[i] = scale * (2 * Random(seed).Uniform(i) - 1);
  }
  return values;
}

// One triangle of positive definite matrices, and NaN in the other.
template <class T>
std::vector<T> Triangles(Squares size, bool lower = true) {
  const int64_t n = size.n;
  std::vector<T> a = Draw<T>(size.count * n * n, n, 0.5 / std::sqrt(n));
  for (int64_t row = 0; row < size.count * n; ++row) {
    T* const diagonal = &a[row * n + row % n];
    *diagonal = 2 + std::real(*diagonal);
    std::fill_n(lower ? diagonal + 1 : &a[row * n],
                lower ? n - 1 - row % n : row % n, NAN);
  }
  return a;
}

template <class T>
PlainMatrix Plain(const std::vector<T>& batch, int64_t offset, int64_t rows,
                  int64_t cols) {
  PlainMatrix m(rows, cols);
  CastElements(kDTypeOf<T>, &batch[offset], DType::kComplex128, &m(0, 0),
               rows * cols);
  return m;
}

// The relative distance, which is NaN if any entry is.
double Distance(const PlainMatrix& got, const PlainMatrix& want) {
  double error = 0, size = 1e-300;
  for (int64_t i = 0; i < want.rows(); ++i) {
    for (int64_t j = 0; j < want.cols(); ++j) {
      error += std::norm(got(i, j) - want(i, j));
      size += std::norm(want(i, j));
    }
  }
  return std::sqrt(error / size);
}

template <class T>
bool SameBits(const std::vector<T>& a, const std::vector<T>& b, int64_t offset,
              int64_t count) {
  return std::memcmp(&a[offset], &b[offset], count * sizeof(T)) == 0;
}

std::vector<Squares> Sizes() {
  std::vector<Squares> sizes = {{3, 49},  {1, 64},  {2, 101}, {1, 128},
                                {1, 209}, {18, 35}, {97, 70}};
  for (int64_t n = 1; n <= 34; ++n) {
    sizes.push_back({1, n});
    sizes.push_back({n < 12 ? 33 + 3 * n : 9 + n % 11, n});
  }
  return sizes;
}

TYPED_TEST(LinalgKernels, CholeskyAndItsGradient) {
  using T = TypeParam;
  for (const Squares size : Sizes()) {
    const int64_t n = size.n, step = n * n;
    const std::vector<T> a = Triangles<T>(size);
    for (const Context& ctx : Contexts<T>()) {
      SCOPED_TRACE(
          fmt::format("{} of order {} on {}", size.count, n, ctx.device->name));
      std::vector<T> l(a.size(), NAN), da = l, l_in_place = a, da_in_place = a;
      ASSERT_TRUE(cpu::TryCholesky(ctx, size, a.data(), l.data()));
      ASSERT_TRUE(
          cpu::TryCholesky(ctx, size, l_in_place.data(), l_in_place.data()));
      ASSERT_TRUE(l == l_in_place);
      // Any lower triangle serves as L, and as dL.
      CholeskyGradient(ctx, size, a.data(), a.data(), da.data());
      CholeskyGradient(ctx, size, a.data(), da_in_place.data(),
                       da_in_place.data());
      ASSERT_TRUE(da == da_in_place);
      for (int64_t i = 0; i < size.count; ++i) {
        const PlainMatrix given = Plain(a, i * step, n, n).Triangle(true);
        PlainMatrix factor = given;
        factor.Factor();
        ASSERT_LT(Distance(Plain(l, i * step, n, n), factor), kTolerance<T>);
        const PlainMatrix s = Plain(da, i * step, n, n);
        ASSERT_EQ(Distance(s, s.Adjoint()), 0);
        PlainMatrix twice = (s * given).Triangle(true);
        for (int64_t j = 0; j < n; ++j) {
          twice(j, j) = twice(j, j).real();
          for (int64_t k = 0; k <= j; ++k) twice(j, k) *= 2;
        }
        ASSERT_LT(Distance(twice, given), kTolerance<T>);
      }
    }
  }
}

TYPED_TEST(LinalgKernels, ABadMatrixLeavesItsNeighboursBitsAlone) {
  using T = TypeParam;
  const RealOf<T> faults[] = {-1, NAN, INFINITY, 0};
  for (const int64_t n : {1, 2, 3, 4, 8, 11, 19, 50}) {
    const Squares size{n < 50 ? 27 : 3, n};
    const int64_t step = n * n;
    const std::vector<T> good = Triangles<T>(size);
    for (const Context& ctx : Contexts<T>()) {
      std::vector<T> l = good, da = good, bad_l = good, bad_da = good;
      ASSERT_TRUE(cpu::TryCholesky(ctx, size, good.data(), l.data()));
      CholeskyGradient(ctx, size, l.data(), good.data(), da.data());
      for (int64_t bad = 0; bad < size.count; ++bad) {
        SCOPED_TRACE(fmt::format("matrix {} of order {} on {}", bad, n,
                                 ctx.device->name));
        const int64_t pivot = bad * 17 % n;
        std::vector<T> a = good;
        a[bad * step + pivot * (n + 1)] = faults[(bad + n) % 4];
        ASSERT_FALSE(cpu::TryCholesky(ctx, size, a.data(), bad_l.data()));
        for (int64_t j = 0; j <= pivot; ++j) {
          const RealOf<T> root = std::real(bad_l[bad * step + j * (n + 1)]);
          ASSERT_EQ(root > 0 && std::isfinite(root), j < pivot);
        }
        std::fill_n(&bad_l[bad * step], step, NAN);
        CholeskyGradient(ctx, size, bad_l.data(), good.data(), bad_da.data());
        for (int64_t i = 0; i < size.count; ++i) {
          ASSERT_EQ(SameBits(l, bad_l, i * step, step), i != bad);
          ASSERT_EQ(SameBits(da, bad_da, i * step, step), i != bad);
        }
      }
    }
  }
}

struct SolveCase {
  int64_t a_count, b_count, n, m;

  Systems systems() const {
    return {{std::max(a_count, b_count)}, {a_count}, {b_count}, n, m};
  }
};
constexpr SolveCase kSolveCases[] = {
    {1, 1, 1, 1},   {1, 1, 5, 3},     {27, 27, 3, 1}, {1, 35, 4, 2},
    {19, 1, 16, 7}, {3, 3, 9, 17},    {1, 2, 17, 1},  {1, 1, 150, 1},
    {2, 2, 43, 50}, {1, 1, 131, 101}, {33, 33, 2, 2}, {17, 17, 8, 8},
    {1, 1, 70, 2},  {1, 1, 13, 1},    {1, 1, 32, 1},  {19, 19, 24, 3}};

TYPED_TEST(LinalgKernels, TriangularSolve) {
  using T = TypeParam;
  for (const SolveCase& c : kSolveCases) {
    const Systems s = c.systems();
    const std::vector<T> b = Draw<T>(c.b_count * c.n * c.m, 1);
    for (const int form : {0, 1, 2, 3}) {
      const bool lower = form & 1, adjoint = form & 2;
      const std::vector<T> a = Triangles<T>({c.a_count, c.n}, lower);
      for (const Context& ctx : Contexts<T>()) {
        std::vector<T> x(s.XOffset(s.batch.size()), NAN);
        TriangularSolve(ctx, s, {lower, adjoint}, a.data(), b.data(), x.data());
        for (int64_t i = 0; i < s.batch.size(); ++i) {
          const PlainMatrix t =
              Plain(a, i % c.a_count * c.n * c.n, c.n, c.n).Triangle(lower);
          ASSERT_LT(Distance((adjoint ? t.Adjoint() : t) *
                                 Plain(x, s.XOffset(i), c.n, c.m),
                             Plain(b, i % c.b_count * c.n * c.m, c.n, c.m)),
                    kTolerance<T>)
              << c.n << " by " << c.m << ", form " << form << " on "
              << ctx.device->name;
        }
      }
    }
  }
}

TYPED_TEST(LinalgKernels, MatrixSolvePivots) {
  using T = TypeParam;
  for (const SolveCase& c : kSolveCases) {
    const Systems s = c.systems();
    const std::vector<T> b = Draw<T>(c.b_count * c.n * c.m, 1);
    // Well conditioned, but with its large entries off the diagonal.
    std::vector<T> a = Draw<T>(c.a_count * c.n * c.n, 2, 0.5 / std::sqrt(c.n));
    for (int64_t row = 0; row < c.a_count * c.n; ++row) {
      a[row * c.n + row % c.n] = 0;
      a[row * c.n + (row + c.n / 3 + 1) % c.n] = 2;
    }
    for (const Context& ctx : Contexts<T>()) {
      for (const bool adjoint : {false, true}) {
        std::vector<T> x(s.XOffset(s.batch.size()), NAN);
        MatrixSolve(ctx, s, adjoint, a.data(), b.data(), x.data());
        for (int64_t i = 0; i < s.batch.size(); ++i) {
          const PlainMatrix m = Plain(a, s.AOffset(i), c.n, c.n);
          ASSERT_LT(Distance((adjoint ? m.Adjoint() : m) *
                                 Plain(x, s.XOffset(i), c.n, c.m),
                             Plain(b, s.BOffset(i), c.n, c.m)),
                    kTolerance<T>)
              << c.n << " by " << c.m << " on " << ctx.device->name;
        }
      }
    }
  }
}

TYPED_TEST(LinalgKernels, EachMatrixOfABatchPivotsAndFailsAlone) {
  using T = TypeParam;
  constexpr int64_t kCount = 35, kOrder = 3, kSize = kOrder * kOrder;
  const Systems s{{kCount}, {kCount}, {kCount}, kOrder, kOrder};
  // Permutations, whose inverses are their transposes.
  std::vector<T> a(kCount * kSize), want = a, x = a;
  int order[kOrder] = {0, 1, 2};
  for (int64_t i = 0; i < kCount; ++i, std::ranges::next_permutation(order)) {
    for (int64_t k = 0; k < kOrder; ++k) {
      a[i * kSize + k * kOrder + order[k]] = 1;
      want[i * kSize + order[k] * kOrder + k] = 1;
    }
  }
  for (const Context& ctx : Contexts<T>()) {
    MatrixSolve<T>(ctx, s, false, a.data(), nullptr, x.data());
    EXPECT_TRUE(x == want);
    for (int64_t bad = 0; bad < kCount; ++bad) {
      std::vector<T> singular = a;
      std::fill_n(&singular[bad * kSize], kSize, T(3));
      try {
        MatrixSolve<T>(ctx, s, false, singular.data(), nullptr, x.data());
        ADD_FAILURE() << "matrix " << bad << " was taken";
      } catch (const Error& error) {
        EXPECT_EQ(
            error.what(),
            fmt::format("matrix [{}] is singular to working precision", bad));
      }
    }
  }
}

}  // namespace
}  // namespace doppio::kernels
