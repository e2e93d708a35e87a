// What is particular to C++. tests/python compares each function with NumPy's.

#include <gmock/gmock.h>

#include <cmath>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/function/function.h"
#include "doppio/workspace/layers/layers.h"

namespace doppio::math {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

std::vector<double> ElementsOf(const Symbol& x) {
  return x.value().Cast(DType::kFloat64).ToVector<double>();
}

std::string Here(Location where = Location::current()) {
  return fmt::format("expressions_test.cc:{}: ", where.line());
}

TEST(Expressions, OfConstantsAreComputedAtOnce) {
  const Symbol a = asarray({{1, 2}, {3, 4}});
  EXPECT_EQ(a.dtype(), DType::kInt64);
  EXPECT_THAT(ElementsOf(matmul(a, a, a.T()) - 2 * a),
              ElementsAre(25, 57, 53, 125));
  EXPECT_THAT(ElementsOf(-a % 3 + (a > 2) / 2), ElementsAre(2, 1, 0.5, 2.5));
  EXPECT_EQ(fmt::format("{}", sum(a, 0)), "[4, 6]");
  Symbol x = Tensor::Of<float>({2}, {1, 2});
  x *= 0.1;
  x += 1;
  EXPECT_EQ(x.ToString(), "float32 [2]");
  EXPECT_EQ((x * Tensor::Scalar(0.1)).dtype(), DType::kFloat64);
  EXPECT_EQ(asarray({{1, x[0]}, {0, 1}}).ToString(), "float32 [2, 2]");
  static_assert(!std::is_constructible_v<bool, Symbol>,
                "if (x > 0) would mislead");
}

TEST(Expressions, AreIndexedAsInNumPy) {
  const Symbol x = reshape(arange(12), {3, -1});
  EXPECT_THAT(ElementsOf(x[-1][slice{.stop = -2}]), ElementsAre(8, 9));
  EXPECT_THAT(ElementsOf(x[{slice{.step = -2}, 1}]), ElementsAre(9, 1));
  EXPECT_THAT(ElementsOf(x[x > 9]), ElementsAre(10, 11));
  EXPECT_EQ((x[{newaxis, ellipsis, asarray({0, -1})}].shape()),
            Shape({1, 3, 2}));
  EXPECT_THAT(ElementsOf(set_at(x[0], {slice{1, 3}}, 7)),
              ElementsAre(0, 7, 7, 3));
}

TEST(Expressions, AMistakeNamesTheCallersLine) {
  layers::Model model;
  const Symbol x = model.Input("x", {kOpen, 3});
  Symbol y = ones({2});
  // clang-format off
  EXPECT_THAT(ErrorOf([&] { x + y; }), Here() + "add: the shapes [?, 3] and [2] do not broadcast");
  EXPECT_THAT(ErrorOf([&] { y /= x; }), StartsWith(Here() + "divide: "));
  EXPECT_THAT(ErrorOf([&] { Tensor() * x; }), StartsWith(Here() + "multiply: "));
  EXPECT_THAT(ErrorOf([&] { matmul(x, x.T(), x, y); }), StartsWith(Here() + "matmul: "));
  EXPECT_THAT(ErrorOf([&] { x[{0, 3}]; }), StartsWith(Here() + "indexing: index 3"));
  EXPECT_THAT(ErrorOf([&] { y.mT(); }), StartsWith(Here() + "swapaxes: "));
  EXPECT_THAT(ErrorOf([&] { logsumexp(x, 2); }), StartsWith(Here() + "logsumexp: "));
  EXPECT_THAT(ErrorOf([&] { stack({x, y}); }), StartsWith(Here() + "stack: "));
  EXPECT_THAT(ErrorOf([&] { exp(Symbol()); }), Here() + "exp: the symbol is empty");
  EXPECT_THAT(ErrorOf([&] { Op("Cholesky", {y}); }), StartsWith(Here() + "Cholesky("));
  EXPECT_THAT(ErrorOf([&] { cholesky(-eye(2)); }), StartsWith(Here() + "Cholesky: "));
  EXPECT_THAT(ErrorOf([&] { grad([](Symbol v) { return v; }, y); }), StartsWith(Here() + "grad: "));
  const auto [wrong, line] = std::pair([&](Symbol v) { return sum(v + x); }, Here());
  // clang-format on
  EXPECT_THAT(ErrorOf([f = wrong, y] { grad(f, y); }),
              StartsWith(line + "add: "));
  EXPECT_THAT(ErrorOf([&] { grad([](Symbol a, Symbol) { return a; }, y); }),
              HasSubstr("takes 2 arguments, but is given 1"));
}

TEST(Expressions, DoNotBuildAnExamplesBatchSizeIn) {
  layers::Model model;
  const Symbol x = model.Input("x", {2, 2});
  const Symbol y = x[slice{1}] / x.extent(0) + flip(x, 0)[0];
  EXPECT_EQ(y.shape(), Shape({1, 2}));
  model.Output("y", ravel(y));
  EXPECT_THAT(
      model
          .Predict("y",
                   {{"x", Tensor::Of<float>({4, 2}, {0, 0, 4, 8, 4, 8, 4, 8})}})
          .ToVector<float>(),
      ElementsAre(5, 10, 5, 10, 5, 10));
}

TEST(Transforms, DifferentiateLoopsAndBranches) {
  // x^4 by a scan, and then halved for as long as it is over 4.
  const auto f = [](Symbol x) {
    const Symbol fourth =
        scan([&](Symbol c, Symbol) { return c * x; }, {1}, {arange(4)})[0];
    const Symbol small =
        while_loop([](Symbol v) { return v > 4; },
                   [](Symbol v) { return v / 2; }, {fourth})[0];
    return cond(x > 0, [&] { return small; }, [] { return Symbol(0); })[0];
  };
  EXPECT_EQ(f(2.0).item(), 4);
  EXPECT_EQ(grad(f, 2.0).item(), 4 * 8 / 4);
  EXPECT_EQ(hessian(f, 2.0).item(), 12 * 4 / 4);
  EXPECT_EQ(grad(f, -2.0).item(), 0);
  const auto g = [](const Symbols& x) -> Symbols {
    return {x[0] * x[1], sin(x[0])};
  };
  EXPECT_EQ(jvp(g, {0.0, 3.0}, {1, 1}).derivatives[0].item(), 3);
  EXPECT_EQ(vjp(g, {0.0, 3.0}, {1, 1}).derivatives[0].item(), 4);
  EXPECT_THAT(ElementsOf(jacobian([](Symbol x) { return x * x[0]; },
                                  asarray({2., 3.}))),
              Pointwise(DoubleNear(1e-12), {4, 0, 3, 2}));
}

}  // namespace
}  // namespace doppio::math
