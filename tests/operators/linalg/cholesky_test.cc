// Cholesky as a user meets it: through a workspace, in all four types.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class CholeskyTest : public testing::TestWithParam<DType> {
 protected:
  bool complex() const {
    return GetParam() == DType::kComplex64 || GetParam() == DType::kComplex128;
  }
  bool single() const {
    return GetParam() == DType::kFloat32 || GetParam() == DType::kComplex64;
  }
  double epsilon() const {
    return single() ? std::numeric_limits<float>::epsilon()
                    : std::numeric_limits<double>::epsilon();
  }

  // Real types keep the real parts.
  Tensor Of(const Shape& shape, const std::vector<Complex128>& values) const {
    return Tensor::Of(shape, values).Cast(GetParam());
  }
  static std::vector<Complex128> Values(const Tensor& tensor) {
    return tensor.Cast(DType::kComplex128).ToVector<Complex128>();
  }
  Tensor Normal(const Shape& shape) {
    std::normal_distribution<double> normal;
    std::vector<Complex128> values(shape.size());
    for (Complex128& x : values) x = {normal(random_), normal(random_)};
    return Of(shape, values);
  }
  // X X^H, where X is twice as wide as it is high.
  Tensor PositiveDefinite(const Shape& batch, int64_t n) {
    const Tensor x = Normal(batch.Concat({n, 2 * n}));
    return Apply("BatchMatMul", {x, x}, {{"adj_b", 1}})[0];
  }

  static std::vector<Tensor> Apply(const char* type,
                                   const std::vector<Tensor>& inputs,
                                   const Arguments& args = {}, int count = 1) {
    Workspace workspace;
    std::vector<std::string> in, out;
    for (const Tensor& input : inputs) {
      workspace.Feed(in.emplace_back(fmt::format("x{}", in.size())), input);
    }
    for (int i = 0; i < count; ++i) out.push_back(fmt::format("y{}", i));
    workspace.Run(MakeOperator(type, in, out, args));
    std::vector<Tensor> results;
    results.reserve(count);
    for (const std::string& name : out)
      results.push_back(workspace.Fetch(name));
    return results;
  }

  static void ExpectClose(const Tensor& got, const Tensor& want,
                          double tolerance) {
    ASSERT_EQ(got.type(), want.type());
    const std::vector<Complex128> a = Values(got), b = Values(want);
    for (size_t e = 0; e < a.size(); ++e) {
      ASSERT_LE(std::abs(a[e] - b[e]), tolerance * (1 + std::abs(b[e])))
          << "element " << e << " is " << a[e] << ", not " << b[e];
    }
  }

  void ExpectFactors(const Tensor& a) const {
    const Tensor l = Apply("Cholesky", {a})[0];
    ExpectClose(Apply("BatchMatMul", {l, l}, {{"adj_b", 1}})[0], a, 1e-6);
    const std::vector<Complex128> entries = Values(l);
    const int64_t n = a.shape()[-1];
    for (int64_t e = 0; e < l.size(); ++e) {
      const int64_t i = e / n % n, j = e % n;
      EXPECT_TRUE(j <= i || entries[e] == 0.0);
      EXPECT_TRUE(j != i || (entries[e].real() > 0 && entries[e].imag() == 0));
    }
  }

  // The whole Jacobian of X -> Cholesky(X X^H / n), or of its mean, by the
  // backward pass and by central differences. X is n by 1.2 n.
  void ExpectTrueJacobian(int64_t n, bool batch, bool mean) {
    SCOPED_TRACE(fmt::format("n = {}, batch = {}", n, batch));
    NetDef def = MakeNet(
        {MakeOperator("Transpose", {"x"}, {"xt"}),
         MakeOperator("Conj", {"xt"}, {"xh"}),
         MakeOperator("MatMul", {"x", "xh"}, {"product"}),
         MakeOperator("Scale", {"product"}, {"a"}, {{"scale", 1.0 / n}})});
    if (batch) {
      *def.add_op() = MakeOperator("ExpandDims", {"a"}, {"a"}, {{"dims", {0}}});
      *def.add_op() =
          MakeOperator("Tile", {"a"}, {"a"}, {{"tiles", 2}, {"axis", 0}});
    }
    *def.add_op() = MakeOperator("Cholesky", {"a"}, {"y"});
    if (mean) *def.add_op() = MakeOperator("ReduceMean", {"y"}, {"y"});
    Workspace workspace;
    Net forward(workspace, def, {.outputs = {"y"}});
    Net backward(workspace, WithBackwardPass(def, {{"y", "dy"}}, {{"x"}}),
                 {.outputs = {"x_grad"}});
    const Shape shape{n, n * 6 / 5};
    const std::vector<Complex128> x = Values(Normal(shape));
    const auto nudged = [&](size_t i, Complex128 step) {
      std::vector<Complex128> moved = x;
      moved[i] += step;
      workspace.Feed("x", Of(shape, moved));
      forward.Run();
      return Values(workspace.Get("y"));
    };
    std::vector<Complex128> units = {1};
    if (complex()) units.emplace_back(0, 1);
    const size_t outputs = nudged(0, 0).size();
    const Shape y_shape = workspace.Get("y").shape();
    // A row for each real or imaginary part of y.
    std::vector<std::vector<Complex128>> rows;
    for (size_t j = 0; j < outputs * units.size(); ++j) {
      std::vector<Complex128> seed(outputs);
      seed[j % outputs] = units[j / outputs];
      workspace.Feed("dy", Of(y_shape, seed));
      backward.Run();
      rows.push_back(Values(workspace.Get("x_grad")));
    }
    const double step = std::cbrt(epsilon());
    const double tolerance = single() ? 5e-3 : complex() ? 5e-5 : 1e-5;
    for (size_t i = 0; i < x.size(); ++i) {
      for (const Complex128 unit : units) {
        const auto above = nudged(i, step * unit),
                   below = nudged(i, -step * unit);
        for (size_t j = 0; j < rows.size(); ++j) {
          const Complex128 change = above[j % outputs] - below[j % outputs];
          const double slope =
              (change / units[j / outputs]).real() / (2 * step);
          ASSERT_NEAR((rows[j][i] / unit).real(), slope,
                      tolerance * (1 + std::abs(slope)));
        }
      }
    }
  }

  std::mt19937 random_{7};
};

INSTANTIATE_TEST_SUITE_P(Types, CholeskyTest,
                         testing::Values(DType::kFloat32, DType::kFloat64,
                                         DType::kComplex64, DType::kComplex128),
                         [](const auto& type) {
                           return fmt::format("{}", type.param);
                         });

TEST_P(CholeskyTest, OneMatrix) {
  ExpectFactors(
      Of({3, 3}, {5, {-2, 1}, {1, -2}, {-2, -1}, 7, 0, {1, 2}, 0, 3}));
}

TEST_P(CholeskyTest, Batches) {
  ExpectFactors(Of({1, 2, 2}, {2, 0, 0, 7}));
  ExpectFactors(Of({2, 2, 2}, {2, 0, 0, 7, 2, 0, 0, 7}));
  ExpectFactors(PositiveDefinite({2}, 3));
  ExpectFactors(PositiveDefinite({10}, 5));
}

TEST_P(CholeskyTest, EmptyInputs) {
  ExpectFactors(Of({0, 2, 2}, {}));
  ExpectFactors(Of({2, 0, 0}, {}));
}

TEST_P(CholeskyTest, Refusals) {
  const auto expect = [](const Tensor& a, const char* words) {
    EXPECT_THAT([&] { Apply("Cholesky", {a}); },
                ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect(Normal({2, 3}), "must be square");
  expect(Normal({2, 2, 3}), "must be square");
  expect(Normal({2}), "at least 2 axes");
  expect(Of({3, 3}, {1, -1, 0, -1, 1, -1, 0, -1, 1}),
         "Cholesky decomposition was not successful: in the matrix, the "
         "leading minor of order 2");
  expect(Of({1, 1}, {INFINITY}), "order 1");
  expect(Of({2, 2}, {1, 0, NAN, 1}), "order 2");
}

TEST_P(CholeskyTest, ConcurrentRunsAgree) {
  for (const int64_t n : {5, 400}) {
    const Tensor a = PositiveDefinite({}, n), want = Apply("Cholesky", {a})[0];
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 3; ++i) {
          EXPECT_TRUE(Apply("Cholesky", {a})[0] == want);
        }
      });
    }
  }
}

TEST_P(CholeskyTest, JitterTouchesOnlyWhatFails) {
  const Tensor a = Of({4, 2, 2}, {4, 2, 2, 10,             //
                                  1, 1, 1, 1,              //
                                  1024, 1024, 1024, 1024,  //
                                  1, 2, 2, 1});
  const std::vector<Tensor> plain = Apply("Cholesky", {a}, {}, 2);
  EXPECT_THAT(plain[1].ToVector<int32_t>(), testing::ElementsAre(0, 2, 2, 2));
  const std::vector<Tensor> got = Apply("Cholesky", {a}, {{"jitter", 1e-4}}, 3);
  EXPECT_THAT(got[1].ToVector<int32_t>(), testing::ElementsAre(0, 0, 0, 2));
  ExpectClose(got[2].Cast(DType::kFloat64),
              Tensor::Of<double>({4}, {0, 1e-4, 0.1024, 0.01}), 1e-8);
  const std::vector<Complex128> l = Values(got[0]), exact = Values(plain[0]);
  for (int e = 0; e < 4; ++e) {
    EXPECT_EQ(l[e], exact[e]);
    EXPECT_EQ(l[8 + e], 32.0 * l[4 + e]);
    EXPECT_TRUE(std::isnan(l[12 + e].real()));
  }
  EXPECT_THAT([&] { Apply("Cholesky", {a}, {{"jitter", 1e-4}}); },
              ThrowsMessage<Error>(HasSubstr("even with 0.01 added")));
}

TEST_P(CholeskyTest, ABadMatrixLeavesTheOthersGradientsAlone) {
  const NetDef def = WithBackwardPass(
      MakeNet({MakeOperator("Cholesky", {"a"}, {"l", "info"})}), {{"l", "dl"}},
      {{"a"}});
  for (const int64_t n : {2, 5, 11}) {
    constexpr int64_t kCount = 19;
    const Tensor good = PositiveDefinite({kCount}, n);
    Workspace workspace;
    workspace.Feed("dl", Normal(good.shape()));
    const auto gradient = [&](const Tensor& a) {
      workspace.Feed("a", a);
      workspace.Run(def);
      return Values(workspace.Get("a_grad"));
    };
    const std::vector<Complex128> want = gradient(good);
    for (int64_t bad = 0; bad < kCount; ++bad) {
      std::vector<Complex128> a = Values(good);
      a[bad * n * n] = -1;
      const std::vector<Complex128> got = gradient(Of(good.shape(), a));
      for (int64_t e = 0; e < good.size(); ++e) {
        ASSERT_TRUE(e / (n * n) == bad ? std::isnan(got[e].real())
                                       : got[e] == want[e]);
      }
    }
  }
}

TEST_P(CholeskyTest, JacobianOfSmallMatrices) {
  for (const int64_t n : {1, 2, 10}) {
    for (const bool batch : {false, true}) ExpectTrueJacobian(n, batch, false);
  }
}

TEST_P(CholeskyTest, GradientAcrossBlocks) {
  for (const int64_t n : {17, 33}) {
    for (const bool batch : {false, true}) ExpectTrueJacobian(n, batch, true);
  }
}

TEST_P(CholeskyTest, TheCompositeGradientsAgree) {
  for (const Shape& shape :
       {Shape{4, 4}, Shape{101, 101}, Shape{2, 19, 8, 8}}) {
    Workspace workspace;
    workspace.Feed(
        "L",
        Apply("Cholesky", {PositiveDefinite(shape.First(-2), shape[-1])})[0]);
    workspace.Feed("dL", Normal(shape));
    const auto gradient = [&](const std::string& name) {
      workspace.Run(ReadNet(DOPPIO_SOURCE_DIR "/examples/cholesky_gradients/" +
                            name + ".pbtxt"));
      return workspace.Fetch("dA");
    };
    const Tensor want = gradient("one_operator");
    for (const char* name :
         {"triangular_solves", "triangular_inverse", "general_inverse"}) {
      SCOPED_TRACE(name);
      ExpectClose(gradient(name), want, 100 * epsilon());
    }
  }
}

}  // namespace
}  // namespace doppio
