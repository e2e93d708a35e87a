#include "doppio/workspace/transform/compress.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "doppio/core/error.h"
#include "doppio/operators/tensor_train/train.h"
#include "doppio/proto/defs.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class CompressTest : public testing::Test {
 protected:
  Tensor Normal(const Shape& shape) {
    std::normal_distribution<double> normal;
    Tensor tensor(DType::kFloat64, shape);
    for (double& x : tensor.values<double>()) x = normal(random_);
    return tensor;
  }

  // Feeds the identity, so that a layer without a bias gives its own weights.
  void FeedIdentity(int64_t n) {
    workspace_.Run(MakeOperator(
        "Eye", {}, {"x"}, {{"shape", {n, n}}, {"dtype", DType::kFloat64}}));
  }

  Compression Run(const NetDef& net, CompressOptions options) const {
    options.inputs = {"x"};
    options.net = {.outputs = {"y"}, .threads = 1};
    return Compress(net, workspace_, options);
  }

  const NetDef dense_ = MakeNet({MakeOperator("Dense", {"x", "w"}, {"y"})});
  std::mt19937 random_{3};
  Workspace workspace_;
};

TEST_F(CompressTest, FindsTheRanksOfATrain) {
  const tensor_train::Train train{{4, 3, 5}, {2, 6, 4}, {1, 3, 2, 1}};
  FeedIdentity(60);
  workspace_.Feed("cores", Normal({train.parameters()}));
  workspace_.Feed("b", Tensor::Zeros(DType::kFloat64, {48}));
  workspace_.Run(
      MakeOperator("TT", {"x", "b", "cores"}, {"full"}, train.ToArguments()));
  workspace_.FeedParameter("w", workspace_.Fetch("full"));
  const Compression c = Run(dense_, {.inp_sizes = train.inp_sizes,
                                     .out_sizes = train.out_sizes,
                                     .tolerance = 1e-10});
  EXPECT_EQ(c.tt_ranks, train.tt_ranks);
  EXPECT_LT(c.output_error.value_or(1), 1e-13);
}

TEST_F(CompressTest, ReportsTheTrueErrorAndKeepsTheTolerance) {
  FeedIdentity(60);
  workspace_.FeedParameter("w", Normal({60, 70}));
  const Compression c = Run(dense_, {.ranks = {9, 9}, .tolerance = 0.2});
  EXPECT_THAT(c.tt_ranks, ElementsAre(1, testing::Le(9), 9, 1));
  EXPECT_NEAR(c.output_error.value_or(0), c.weight_error, 1e-12);
  const Compression d = Run(dense_, {.inp_sizes = {4, 3, 5}, .tolerance = 0.5});
  EXPECT_NEAR(d.output_error.value_or(0), 0.49, 0.01);
}

TEST_F(CompressTest, KeepsTheRestOfTheNet) {
  NetDef net = MakeNet(
      {MakeOperator("FC", {"x", "w", "b"}, {"h"},
                    {{"axis", 2}, {"axis_w", 2}, {"activation", "tanh"}}),
       MakeOperator("Dense", {"h", "w_cores"}, {"y"})});
  for (const char* name : {"x", "w", "b", "w_cores"}) {
    net.add_external_input(name);
  }
  workspace_.Feed("x", Normal({2, 3, 13, 1}));
  workspace_.FeedParameter("w", Normal({3, 4, 13}));
  workspace_.FeedParameter("b", Normal({3, 4}));
  workspace_.FeedParameter("w_cores", Normal({12, 2}));
  const Compression c = Run(net, {});
  EXPECT_LT(c.output_error.value_or(1), 1e-13);
  EXPECT_THAT(c.net.external_input(),
              ElementsAre("x", "w_cores", "w_bias", "w_cores_"));
  EXPECT_THAT(c.parameters,
              ElementsAre(testing::Key("w_bias"), testing::Key("w_cores_"),
                          testing::Key("w_cores")));
}

TEST_F(CompressTest, Refusals) {
  const auto expect = [&](const CompressOptions& options, const char* words) {
    EXPECT_THAT([&] { Run(dense_, options); },
                ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect({}, "must be a parameter");
  workspace_.FeedParameter("w", Normal({6, 4}));
  expect({.layer = "z"}, "no layer has \"z\"");
  expect({.inp_sizes = {2, 2}}, "takes 6 to 4 features");
  expect({.inp_sizes = {2, 3}, .ranks = {2, 2}}, "2 cores need one rank");
  workspace_.FeedParameter("w", Tensor::Of<double>({1, 2}, {1, NAN}));
  expect({}, "must be finite");
}

}  // namespace
}  // namespace doppio
