#include <gmock/gmock.h>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

class SpelledNorms : public NetFixture {
 protected:
  // `square` and `norm` are formulas of x and its mean m. `norm` also takes the
  // mean v of the first, and the weights g and b.
  std::vector<std::string> StepsOf(const std::string& square,
                                   const std::string& norm,
                                   const std::vector<int64_t>& axes = {-1}) {
    ops_.clear();
    Add("ReduceMean", {"x"}, {"m"}, {{"axes", axes}});
    Add("Formula", {"x", "m"}, {"s"}, {{"formula", "x, m -> " + square}});
    Add("ReduceMean", {"s"}, {"v"}, {{"axes", axes}});
    Add("Formula", {"x", "m", "v", "g", "b"}, {"y"},
        {{"formula", "x, m, v, g, b -> " + norm}});
    return Steps({"y"});
  }
  void FeedAll(const Shape& x, const Shape& weights) {
    Feed("x", x);
    Feed("g", weights);
    Feed("b", weights);
  }

  static constexpr char kCentered[] = "(x - m) * (x - m)";
  static constexpr char kPlain[] = "(x - m) / sqrt(v + 1e-3) * g + b";
};

TEST_F(SpelledNorms, EachExportersSpellingIsKnown) {
  FeedAll({3, 4, 37}, {37});
  const std::pair<const char*, const char*> spellings[] = {
      {kCentered, kPlain},
      {"pow(m - x, 2)", "(x - m) * pow(1e-12 + v, -0.5) * b + g"},
      {kCentered, "r = g / sqrt(v + 0.1); x * r + (b - m * r)"},
      {"x * x", "(x - m) * (1 / sqrt(max(0, v - m * m) + 0.1) * g) + b"},
      {"x * x", "g * (x * (1 / sqrt(v))) + b"}};
  for (const auto& [square, norm] : spellings)
    EXPECT_THAT(StepsOf(square, norm), ElementsAre("FusedNorm")) << norm;
}

TEST_F(SpelledNorms, WhatOnlyLooksLikeOneStaysAsItIs) {
  FeedAll({5, 5}, {5});
  const std::pair<const char*, const char*> spellings[] = {
      {kCentered, "(x - m) / (sqrt(v) + 1e-6) * g + b"},
      {kCentered, "(x - m) / sqrt(v * 1.001 + 1e-5) * g + b"},
      {kCentered, "x / sqrt(v + 1e-5) * g + b"},
      {kCentered, "(x - m) / sqrt(max(v, 1e-5)) * g + b"},
      {kCentered, "min((x - m) / sqrt(v + 1e-5), 50) * g + b"},
      {kCentered, "(x - m) / sqrt(v + 1e-5) * (g + b)"},
      {"abs(x - m)", kPlain},
      {"x * x", kPlain}};
  for (const auto& [square, norm] : spellings)
    EXPECT_THAT(StepsOf(square, norm), Not(Contains("FusedNorm"))) << norm;
  FeedAll({5, 5}, {5, 1});
  EXPECT_THAT(StepsOf(kCentered, kPlain), Not(Contains("FusedNorm")));
}

TEST_F(SpelledNorms, StatisticsMayCoverAnyNeighbouringAxes) {
  FeedAll({2, 150, 19}, {150, 1});
  EXPECT_THAT(StepsOf(kCentered, kPlain, {1}), ElementsAre("FusedNorm"));
  FeedAll({2, 3, 900}, {1, 3, 900});
  EXPECT_THAT(StepsOf(kCentered, kPlain, {2, 1}), ElementsAre("FusedNorm"));
  FeedAll({2, 3, 4}, {2, 1, 4});
  EXPECT_THAT(StepsOf(kCentered, kPlain, {0, 2}), Not(Contains("FusedNorm")));
}

TEST_F(SpelledNorms, ASumMustBeDividedByItsOwnCount) {
  Add("Sqr", {"x"}, {"s"});
  Add("ReduceSum", {"s"}, {"v"}, {{"axes", {1}}, {"keepdims", 0}});
  Add("Scale", {"v"}, {"v"}, {{"scale", 1.0 / 6}});
  Add("ExpandDims", {"v"}, {"v"}, {{"dims", {1}}});
  Add("ExpandLike", {"v", "x"}, {"v"});
  Add("Rsqrt", {"v"}, {"r"});
  Add("Mul", {"x", "r"}, {"y"});
  Feed("x", {6, 6});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedNorm"));
  Net net(ws_, MakeNet(ops_, {"y"}));
  EXPECT_EQ(net.Profile().size(), 1);
  Feed("x", {6, 7});
  EXPECT_GT(net.Profile().size(), 1);

  // Each element now meets another row's statistic.
  Feed("x", {6, 6});
  ops_[3] = MakeOperator("ExpandDims", {"v"}, {"v"}, {{"dims", {0}}});
  EXPECT_THAT(Steps({"y"}), Not(Contains("FusedNorm")));
}

TEST_F(SpelledNorms, Float64KeepsAFactorThatIsNearlyOne) {
  FeedAll({3, 9}, {9});
  const std::string norm = "(x - m) / sqrt(v + 1e-3) * 1.0000001 * g + b";
  EXPECT_THAT(StepsOf(kCentered, norm), ElementsAre("FusedNorm"));
  for (const char* name : {"x", "g", "b"})
    ws_.Feed(name, ws_.Fetch(name).Cast(DType::kFloat64));
  EXPECT_GT(Net(ws_, MakeNet(ops_, {"y"})).Profile().size(), 1);
}

TEST_F(SpelledNorms, AReaderMayHaveNoOutput) {
  FeedAll({2, 4, 6}, {2});
  Add("Reshape", {"x"}, {"grouped"}, {{"shape", {2, 2, -1}}});
  Add("InstanceNorm", {"grouped", "g", "b"}, {"unit"});
  Add("EnforceFinite", {"unit"}, {});
  Add("Relu", {"x"}, {"y"});
  EXPECT_THAT(Steps({"y"}), Contains("InstanceNorm"));
}

TEST_F(SpelledNorms, GroupNormFollowsTheChannelsLast) {
  Feed("x", {2, 3, 9, 8});
  Weights("w", {6, 3, 1, 1});
  Weights("g", {6, 1, 1});
  Weights("b", {6, 1, 1});
  ws_.FeedParameter("ones", Tensor::Of<float>({2}, {1, 1}));
  ws_.FeedParameter("zeros", Tensor::Of<float>({2}, {0, 0}));
  Add("Conv", {"x", "w"}, {"h"});
  Add("Reshape", {"h"}, {"grouped"}, {{"shape", {2, 2, -1}}});
  Add("InstanceNorm", {"grouped", "ones", "zeros"}, {"y"});
  Add("ResizeLike", {"y", "h"}, {"y"});
  Add("Mul", {"y", "g"}, {"y"});
  Add("Add", {"y", "b"}, {"y"});
  EXPECT_THAT(Steps({"y"}),
              ElementsAre("NCHW2NHWC", "FusedConv", "GroupNorm", "NHWC2NCHW"));
  Weights("ones", {2});
  EXPECT_THAT(Steps({"y"}), Contains("InstanceNorm"));
}

}  // namespace
}  // namespace doppio
