// Gradients where maxima tie, on every device.

#include <gmock/gmock.h>

#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

// The gradient of x, where each element of the result has the gradient 12.
void ExpectShares(const OperatorDef& op, const Tensor& x,
                  const std::vector<float>& expected) {
  const NetDef net = WithBackwardPass(
      MakeNet({op, MakeOperator("Scale", {"y"}, {"z"}, {{"scale", 12.0}})}),
      {{"z"}}, {{"x"}});
  for (const Device* device : Devices()) {
    Workspace workspace;
    workspace.Feed("x", x);
    workspace.Run(net, {.outputs = {"x_grad"}, .device = device});
    EXPECT_THAT(workspace.Fetch("x_grad").ToVector<float>(),
                testing::Pointwise(testing::FloatEq(), expected))
        << op.type() << " on " << device->name;
  }
}

TEST(Ties, ShareTheGradientOfAReduction) {
  const Tensor x = Tensor::Of<float>({2, 3}, {5, 2, 5, 2, 2, 2});
  const auto op = [](const char* type, const Arguments& args = {}) {
    return MakeOperator(type, {"x"}, {"y"}, args);
  };
  ExpectShares(op("ReduceMax"), x, {6, 0, 6, 0, 0, 0});
  ExpectShares(op("ReduceMin"), x, {0, 3, 0, 3, 3, 3});
  ExpectShares(op("ReduceMax", {{"axes", {1}}}), x, {6, 0, 6, 4, 4, 4});
  ExpectShares(op("ReduceBackMax"), x, {6, 0, 6, 4, 4, 4});
  ExpectShares(op("ReduceFrontMax"), x, {12, 6, 12, 0, 6, 0});
}

TEST(Ties, ShareTheGradientOfEachWindow) {
  const Tensor x = Tensor::Of<float>({1, 1, 4}, {5, 5, 5, 2});
  const auto pool = [](const Arguments& args) {
    return MakeOperator("MaxPool", {"x"}, {"y"}, args);
  };
  ExpectShares(pool({{"kernel", 2}, {"stride", 2}}), x, {6, 6, 12, 0});
  ExpectShares(pool({{"kernel", 3}}), x, {4, 10, 10, 0});
  ExpectShares(pool({{"kernel", 3}, {"stride", 2}, {"pad", 1}}), x,
               {6, 12, 6, 0});
  ExpectShares(pool({{"global_pooling", 1}}), x, {4, 4, 4, 0});
}

TEST(Ties, GetOneGradientFromElementwiseExtremes) {
  const Tensor x = Tensor::Of<float>({2}, {5, 0});
  for (const char* type : {"Max", "Min"}) {
    ExpectShares(MakeOperator(type, {"x", "x", "x"}, {"y"}), x, {12, 12});
  }
}

TEST(Ties, LeaveTheBiasBehindAFlatBackgroundItsTrueGradient) {
  const auto drawn = Draw({Normal({19, 1, 3, 3}), Uniform({19}, 0.1, 1)});
  Tensor x = Tensor::Zeros(DType::kFloat32, {2, 1, 10, 10});
  x.data<float>()[33] = 0.7F;
  Workspace workspace;
  workspace.Feed("x", x);
  workspace.Feed("w", drawn[0]);
  workspace.Feed("b", drawn[1]);
  const NetDef net = MakeNet(
      {MakeOperator("Conv", {"x", "w", "b"}, {"c"}),
       MakeOperator("Relu", {"c"}, {"a"}),
       MakeOperator("MaxPool", {"a"}, {"p"}, {{"kernel", 2}, {"stride", 2}}),
       MakeOperator("Tanh", {"p"}, {"y"})});
  const CheckReport report = CheckNet(net, workspace, {"y"});
  EXPECT_TRUE(Passed({report})) << ReportsAsText({report});
}

}  // namespace
}  // namespace doppio
