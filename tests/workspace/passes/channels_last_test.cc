#include <gmock/gmock.h>

#include <algorithm>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using ChannelsLast = NetFixture;

TEST_F(ChannelsLast, OnlyFasterOperatorsStartAMove) {
  Feed("x", {2, 3, 4, 4});
  Add("Relu", {"x"}, {"a"});
  Add("MaxPool", {"a"}, {"b"}, {{"kernel", 2}});
  Add("ReduceMax", {"b"}, {"c"}, {{"axes", {-1, 1}}});
  Add("Softmax", {"c"}, {"y"}, {{"axis", 2}});
  EXPECT_THAT(After({passes::MoveChannelsLast}, {"y"}),
              ElementsAre("Formula", "NCHW2NHWC", "MaxPool", "ReduceMax",
                          "NHWC2NCHW", "Softmax"));
}

TEST_F(ChannelsLast, ChannelsStayLastThroughJoinsAndBroadcasts) {
  Feed("x", {2, 3, 6, 7});
  Weights("w", {5, 3, 2, 2});
  Weights("gain", {10});
  Add("Conv", {"x", "w"}, {"a"});
  Add("AveragePool", {"a"}, {"b"}, {{"kernel", 3}, {"pad", 1}});
  Add("Concat", {"a", "b"}, {"c", "sizes"});
  Add("Mul", {"c", "gain"}, {"c"}, {{"broadcast", 1}, {"axis", 1}});
  Add("PadImage", {"c"}, {"c"}, {{"pads", {1, 0, 0, 2}}, {"mode", "edge"}});
  Add("ResizeNearest", {"c"}, {"c"}, {{"width_scale", 2.0}});
  Add("Split", {"c"}, {"d", "e"}, {{"split", {3, 7}}});
  Add("Conv", {"d", "w"}, {"y"});
  const auto steps = Steps({"y"});
  EXPECT_EQ(std::ranges::count(steps, "NCHW2NHWC"), 1);
  EXPECT_EQ(std::ranges::count(steps, "NHWC2NCHW"), 1);
  Add("Concat", {"e", "e"}, {"tall", "sizes"}, {{"axis", 2}});
  Steps({"y", "tall"});
}

TEST_F(ChannelsLast, SlicesAndPadsFollowWithBoundsInTheNetsOrder) {
  Feed("x", {2, 3, 6, 7});
  Weights("w", {5, 3, 2, 2});
  Weights("up", {4, 2, 2, 3});
  ws_.Feed("starts", Tensor::Of<int64_t>({3}, {0, 1, 2}));
  ws_.Feed("ends", Tensor::Of<int64_t>({3}, {-1, 4, -2}));
  ws_.Feed("pads", Tensor::Of<int64_t>({8}, {0, 1, 0, 2, 0, 1, 3, -1}));
  Add("Conv", {"x", "w"}, {"a"});
  Add("Slice", {"a", "starts", "ends"}, {"a"});
  Add("Pad", {"a", "pads"}, {"a"}, {{"mode", "edge"}});
  Add("Slice", {"a"}, {"a"}, {{"starts", {1, 1}}, {"ends", {2, -1}}});
  Add("ConvTranspose", {"a", "up"}, {"y"}, {{"stride", 2}});
  EXPECT_THAT(Steps({"y"}),
              ElementsAre("NCHW2NHWC", "FusedConv", "ChannelsLastSlice",
                          "ChannelsLastPad", "ChannelsLastSlice",
                          "FusedConvTranspose", "NHWC2NCHW"));
}

TEST_F(ChannelsLast, BackwardPassKeepsTheChannelsLast) {
  Feed("x", {2, 3, 8, 8});
  Feed("w", {6, 3, 3, 3});
  const Arguments window = {{"kernel", 2}, {"stride", 2}};
  Add("Conv", {"x", "w"}, {"a"});
  Add("MaxPool", {"a"}, {"b"}, window);
  Add("AveragePool", {"b"}, {"c"}, window);
  Add("AveragePoolGradient", {"b", "c", "c"}, {"db"}, window);
  Add("MaxPoolGradient", {"a", "b", "db"}, {"da"}, window);
  Add("ConvGradient", {"x", "w", "da"}, {"dw", "dx"}, {{"no_bias", 1}});
  EXPECT_THAT(Steps({"dw", "dx"}),
              ElementsAre("NCHW2NHWC", "FusedConv", "MaxPool", "AveragePool",
                          "AveragePoolGradient", "MaxPoolGradient",
                          "ChannelsLastConvGradient", "NHWC2NCHW"));
}

TEST_F(ChannelsLast, BatchStatisticsKeepTheChannelsLast) {
  Feed("x", {3, 2, 5, 6});
  Feed("w", {4, 2, 2, 2});
  for (const char* name : {"scale", "bias", "mean", "var"}) Feed(name, {4});
  Add("Conv", {"x", "w"}, {"a"});
  Add("SpatialBN", {"a", "scale", "bias", "mean", "var"},
      {"b", "new_mean", "new_var", "m", "r"});
  Add("Tanh", {"b"}, {"db"});
  Add("SpatialBNGradient", {"a", "scale", "db", "m", "r"},
      {"da", "dscale", "dbias"});
  Add("ConvGradient", {"x", "w", "da"}, {"dw"});
  const auto steps = Steps({"dw", "dscale", "dbias", "new_var"});
  EXPECT_EQ(std::ranges::count(steps, "NCHW2NHWC"), 1);
  EXPECT_EQ(std::ranges::count(steps, "NHWC2NCHW"), 0);
  Add("GroupNorm", {"a", "scale", "bias"}, {"c"}, {{"group", 2}});
  Add("InstanceNorm", {"a", "scale", "bias"}, {"d", "image_means"});
  Add("Reshape", {"a"}, {"e", "old_shape"}, {{"shape", {3, 4, 2, 10}}});
  Add("ReduceSum", {"e"}, {"e"}, {{"axes", {2}}});
  Steps({"c", "d", "image_means", "e"});
}

}  // namespace
}  // namespace doppio
