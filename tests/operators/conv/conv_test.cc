// Sizes that cross the kernels' blocks, which the operators' examples are too
// small to do, and the rules that Caffe2 set.

#include <gmock/gmock.h>

#include <numeric>
#include <span>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;

struct Layer {
  const char* name;
  Shape x, w;
  Arguments args;
};

const Layer kLayers[] = {
    {"Deep", {1, 130, 5, 5}, {70, 130, 3, 3}, {{"pad", 1}}},
    {"FewFiltersOver", {3, 20, 11, 12}, {35, 20, 5, 5}, {}},
    {"OneFilter", {2, 37, 10, 9}, {1, 37, 3, 3}, {{"pad", 1}}},
    {"ManyPanels", {1, 40, 3, 3}, {384, 40, 1, 1}, {}},
    {"ManyPositions", {4, 3, 33, 31}, {21, 3, 5, 4}, {{"strides", {1, 2}}}},
    {"OneLargeImage", {1, 70, 60, 5}, {6, 3, 3, 5}, {{"order", "NHWC"}}},
    {"Groups", {3, 12, 15, 15}, {140, 6, 2, 2}, {{"group", 2}}},
    {"Depthwise",
     {2, 150, 13, 13},
     {150, 1, 3, 3},
     {{"group", 150}, {"pad", 1}}},
    {"DepthwiseStrided",
     {1, 35, 6, 41},
     {35, 1, 3, 5},
     {{"group", 35}, {"pad", 2}, {"stride", 2}}},
    {"BandsOfImages", {170, 20, 5, 4}, {2, 20, 2, 2}, {{"pad", 1}}},
    {"BandsOfLayers", {1, 30, 40, 9, 8}, {2, 30, 2, 1, 2}, {{"pad", 1}}},
    {"BandsOfRows",
     {2, 40, 50, 41},
     {3, 40, 3, 2},
     {{"pad", 1}, {"stride", 2}}},
    {"BandsOfColumns",
     {1, 30, 2, 2500},
     {1, 30, 2, 3},
     {{"pads", {1, 20, 0, 3}}, {"dilations", {1, 5}}}},
    {"Volume",
     {2, 4, 6, 7, 8},
     {17, 4, 2, 3, 3},
     {{"pad", 2}, {"dilation", 2}}},
};

double Dot(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.data<double>(), a.data<double>() + a.size(),
                            b.data<double>(), 0.0);
}

class LargeConv : public testing::TestWithParam<Layer> {};

TEST_P(LargeConv, MatchesReference) {
  const Layer& layer = GetParam();
  const OperatorDef op = MakeOperator("Conv", {"x", "w", "b"}, {"y"},
                                      layer.args.With({"activation", "relu"}));
  const auto inputs = Draw({Uniform(layer.x, -1, 1), Uniform(layer.w, -1, 1),
                            Uniform({layer.w[0]}, -1, 1)});
  EXPECT_TRUE(MatchesReference(op, inputs));
  EXPECT_TRUE(AgreesAcrossDevices(op, inputs));
}

// Y is linear in X and in W, so dY . Y = dX . X = dW . W.
TEST_P(LargeConv, GradientsAreAdjoints) {
  const Layer& layer = GetParam();
  const auto inputs = Draw({Normal(layer.x), Normal(layer.w)}, DType::kFloat64);
  Workspace ws;
  ws.Feed("x", inputs[0]);
  ws.Feed("w", inputs[1]);
  ws.Run(MakeOperator("Conv", {"x", "w"}, {"y"}, layer.args));
  ws.Feed("dy", Draw({Normal(ws.Get("y").shape())}, DType::kFloat64, 1)[0]);
  const double expected = Dot(ws.Get("y"), ws.Get("dy"));
  for (const Device* device : Devices()) {
    for (const int threads : {1, 2, 3}) {
      ws.Run(MakeOperator("ConvGradient", {"x", "w", "dy"}, {"dw", "dx"},
                          layer.args.With({"no_bias", 1})),
             {.device = device, .threads = threads});
      EXPECT_NEAR(Dot(ws.Fetch("dx"), inputs[0]), expected, 1e-8);
      EXPECT_NEAR(Dot(ws.Fetch("dw"), inputs[1]), expected, 1e-8);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, LargeConv, testing::ValuesIn(kLayers),
                         [](const auto& info) { return info.param.name; });

TEST(Pool, LargeImagesMatchReference) {
  const auto x = Draw({Normal({1, 130, 21, 23})});
  for (const char* type : {"MaxPool", "AveragePool"}) {
    for (const Arguments& args :
         {Arguments{{"global_pooling", 1}},
          Arguments{{"kernel", 3}, {"stride", 2}, {"pad", 1}}}) {
      EXPECT_TRUE(MatchesReference(MakeOperator(type, {"x"}, {"y"}, args), x));
    }
  }
}

std::vector<float> Outcome(const NetDef& net, const Sample& x) {
  Workspace ws;
  ws.Feed("x", Draw({x})[0]);
  ws.Run(net);
  const Tensor& y = ws.Get("result");
  return {y.data<float>(), y.data<float>() + y.size()};
}

TEST(Pool, SamePaddingCentresWindowsThatLeaveInputsOver) {
  const Arguments args = {{"kernel", 1}, {"stride", 3}, {"legacy_pad", 2}};
  EXPECT_THAT(
      Outcome(MakeNet({MakeOperator("MaxPool", {"x"}, {"result"}, args)}),
              Given({1, 1, 6}, {0, 1, 2, 3, 4, 5})),
      ElementsAre(1, 4));
}

// It has no Run, whose signature would limit its types.
TEST(ChannelGroups, CountsInAnyTypeOfItsInput) {
  for (const DType dtype : {DType::kUInt8, DType::kInt32, DType::kComplex64}) {
    Workspace workspace;
    workspace.Feed("x", Tensor::Zeros(dtype, {1, 2, 3}));
    workspace.Run(MakeOperator("ChannelGroups", {"x"}, {"count"}));
    const Tensor count = workspace.Fetch("count");
    EXPECT_EQ(count.dtype(), dtype);
    const Tensor values = count.Cast(DType::kFloat32);
    EXPECT_THAT(std::span(values.data<float>(), values.size()),
                ElementsAre(3, 3));
  }
}

}  // namespace
}  // namespace doppio
