// The kernels that only constant filters and the passes lead to.

#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::Contains;

struct ConvolutionCase {
  const char* name;
  const char* type;
  Shape x, w;
  Arguments args;
};

const ConvolutionCase kConvolutionCases[] = {
    // Winograd's algorithm.
    {"Square", "Conv", {2, 70, 30, 33}, {75, 70, 3, 3}, {{"pad", 1}}},
    {"SquareDilated",
     "Conv",
     {2, 48, 23, 25},
     {64, 48, 3, 3},
     {{"dilations", {2, 3}}, {"pads", {2, 0, 1, 7}}}},
    {"SquaresInAVolume", "Conv", {1, 64, 3, 12, 11}, {64, 64, 1, 3, 3}, {}},
    {"ThreeTaps", "Conv", {3, 64, 401}, {95, 64, 3}, {{"pad", 1}}},
    {"FiveTaps",
     "Conv",
     {2, 64, 333},
     {64, 64, 5},
     {{"dilation", 6}, {"pad", 12}}},
    {"SevenTaps",
     "Conv",
     {1, 128, 400},
     {128, 128, 7},
     {{"dilation", 70}, {"pad", 210}}},
    {"TapsDownAColumn",
     "Conv",
     {2, 64, 40, 3},
     {64, 64, 5, 1},
     {{"pads", {2, 0, 1, 0}}}},
    // Bands of each axis.
    {"BandsOfImages", "Conv", {300, 20, 5, 4}, {9, 20, 2, 3}, {{"pad", 1}}},
    {"BandsOfLayers",
     "Conv",
     {2, 30, 40, 9, 8},
     {5, 30, 3, 2, 2},
     {{"pad", 1}}},
    {"BandsOfRows",
     "Conv",
     {2, 40, 70, 61},
     {17, 40, 3, 3},
     {{"pad", 1}, {"stride", 2}}},
    {"BandsOfColumns",
     "Conv",
     {1, 30, 3, 5000},
     {3, 30, 2, 9},
     {{"pads", {1, 20, 0, 3}}, {"dilations", {1, 5}}}},
    {"OnePosition", "Conv", {1, 600, 1, 1}, {140, 600, 1, 1}, {}},
    {"ThreePositions", "Conv", {1, 129, 3}, {130, 129, 9}, {{"pad", 4}}},
    // Depthwise, with channels that do not fill the last vector.
    {"Depthwise3",
     "Conv",
     {2, 72, 9, 19},
     {72, 1, 3, 3},
     {{"group", 72}, {"pad", 1}}},
    {"Depthwise3Strided",
     "Conv",
     {1, 35, 10, 37},
     {35, 1, 3, 3},
     {{"group", 35}, {"pads", {0, 0, 1, 1}}, {"stride", 2}}},
    {"Depthwise5",
     "Conv",
     {1, 333, 7, 7},
     {333, 1, 5, 5},
     {{"group", 333}, {"pad", 2}}},
    {"Depthwise5Strided",
     "Conv",
     {1, 200, 14, 21},
     {200, 1, 5, 5},
     {{"group", 200}, {"pad", 2}, {"stride", 2}}},
    {"Depthwise7",
     "Conv",
     {2, 20, 41, 1},
     {20, 1, 7, 1},
     {{"group", 20}, {"pads", {12, 0, 3, 0}}}},
    {"DepthwiseDilated",
     "Conv",
     {1, 192, 33},
     {192, 1, 3},
     {{"group", 192}, {"pad", 9}, {"dilation", 9}}},
    // Phases.
    {"Upsampling",
     "ConvTranspose",
     {2, 40, 50},
     {40, 33, 16},
     {{"stride", 8}, {"pad", 4}}},
    {"UnequalPhases",
     "ConvTranspose",
     {2, 6, 5, 7},
     {6, 9, 3, 5},
     {{"strides", {2, 3}},
      {"pads", {0, 4, 1, 2}},
      {"adjs", {1, 2}},
      {"group", 2}}},
    {"DilatedPhases",
     "ConvTranspose",
     {1, 5, 3, 4, 6},
     {5, 4, 2, 3, 2},
     {{"stride", 2}, {"dilation", 3}, {"pad", 1}}},
    {"PhasesDownAColumn",
     "ConvTranspose",
     {3, 5, 9, 1},
     {5, 7, 4, 1},
     {{"strides", {2, 1}}}},
    {"PhasesCutAway",
     "ConvTranspose",
     {1, 5, 1},
     {5, 7, 4},
     {{"stride", 4}, {"pads", {2, 1}}}},
    {"DepthwisePhases",
     "ConvTranspose",
     {2, 19, 6, 11},
     {19, 1, 4, 6},
     {{"stride", 2}, {"pad", 1}, {"group", 19}}},
    {"PhasesWithoutTaps",
     "ConvTranspose",
     {1, 4, 5, 6},
     {4, 3, 2, 3},
     {{"stride", 3}}},
};

class ConstantFilters : public NetFixture,
                        public testing::WithParamInterface<ConvolutionCase> {
 protected:
  // As Steps, and also holds the net to one with W as an input, for which no
  // pass or packing happens.
  std::vector<std::string> ExpectAsWritten(const std::string& output) {
    Workspace packed(&ws_), plain(&ws_);
    plain.Feed("w", ws_.Fetch("w"));
    const NetDef def = MakeNet(ops_, {output});
    packed.Run(def);
    plain.Run(def, {.optimize = false});
    EXPECT_LT(RelativeError(packed.Get(output), plain.Get(output)), 2e-5);
    return Steps({output});
  }
};

// The second takes the first as its residual, and writes over it.
TEST_P(ConstantFilters, TakeAnEpilogue) {
  const ConvolutionCase& c = GetParam();
  Feed("x", c.x);
  Feed("other", c.x);
  Weights("w", c.w);
  Workspace probe(&ws_);
  probe.Run(MakeOperator(c.type, {"x", "w"}, {"y"}, c.args));
  for (const char* name : {"b", "scale", "shift"})
    Weights(name, {probe.Get("y").shape()[1]});
  Add(c.type, {"other", "w"}, {"first"}, c.args.With({"activation", "relu"}));
  Add(c.type, {"x", "w", "b"}, {"y"}, c.args);
  Add("AffineChannel", {"y", "scale", "shift"}, {"y"});
  Add("Add", {"y", "first"}, {"y"});
  Add("LeakyRelu", {"y"}, {"y"}, {{"alpha", 0.3}});
  EXPECT_THAT(ExpectAsWritten("y"), testing::Not(Contains("AffineChannel")));
}

TEST_P(ConstantFilters, MayHaveTheirChannelsLast) {
  const ConvolutionCase& c = GetParam();
  Feed("x", c.x.Without(1).Append(c.x[1]));
  Weights("w", c.w.Without(1).Append(c.w[1]));
  Add(c.type, {"x", "w"}, {"y"}, c.args.With({"order", "NHWC"}));
  ExpectAsWritten("y");
}

INSTANTIATE_TEST_SUITE_P(, ConstantFilters,
                         testing::ValuesIn(kConvolutionCases),
                         [](const auto& info) { return info.param.name; });

using ConvolutionBias = NetFixture;

TEST_F(ConvolutionBias, MayBeAnAddOfItsOwn) {
  Feed("x", {2, 3, 5, 4});
  Weights("w", {4, 3, 1, 1});
  Weights("b", {1, 4, 1, 1});
  Add("Conv", {"x", "w"}, {"y"});
  Add("Add", {"y", "b"}, {"y"});
  Add("Relu", {"y"}, {"y"});
  EXPECT_THAT(Steps({"y"}),
              testing::ElementsAre("NCHW2NHWC", "FusedConv", "NHWC2NCHW"));
}

using LongSequences = NetFixture;

TEST_F(LongSequences, AnOutlierStaysInItsOwnWindows) {
  constexpr int64_t kChannels = 64, kLength = 700, kDilation = 3;
  Weights("w", {kChannels, 5, kChannels});
  Feed("x", {1, kLength, kChannels});
  Add("Conv", {"x", "w"}, {"y"},
      {{"pad", 2 * kDilation}, {"dilation", kDilation}, {"order", "NHWC"}});
  Net net(ws_, MakeNet(ops_, {"y"}));
  net.Run();
  const Tensor x = ws_.Fetch("x"), before = ws_.Fetch("y");
  for (const float outlier : {1e5F, -1e30F, INFINITY, NAN}) {
    for (const int64_t at : {int64_t{0}, int64_t{241}, kLength - 1}) {
      Tensor changed = x;
      changed.data<float>()[at * kChannels + 7] = outlier;
      ws_.Feed("x", changed);
      net.Run();
      const float* y = ws_.Get("y").data<float>();
      int64_t wrong = 0;
      for (int64_t i = 0; i < before.size(); ++i) {
        const int64_t distance = std::abs(i / kChannels - at);
        const bool sees =
            distance % kDilation == 0 && distance <= 2 * kDilation;
        wrong += sees == (std::abs(y[i] - before.data<float>()[i]) < 1e-4);
      }
      EXPECT_EQ(wrong, 0) << outlier << " at " << at;
    }
  }
}

}  // namespace
}  // namespace doppio
