#include <gmock/gmock.h>

#include <algorithm>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using ChannelScalings = NetFixture;

TEST_F(ChannelScalings, OnlyThoseAlongTheChannelsMerge) {
  Feed("x", {2, 4, 4, 4});
  for (const char* name : {"scale", "bias", "gain", "shift"})
    Weights(name, {4});
  const Arguments channels = {{"broadcast", 1}, {"axis", 1}};
  Add("AffineChannel", {"x", "scale", "bias"}, {"y"});
  Add("Mul", {"y", "gain"}, {"y"}, channels);
  Add("Add", {"y", "shift"}, {"y"}, channels);
  EXPECT_EQ(After({passes::MergeChannelScalings}, {"y"}).back(),
            "AffineChannel");
  // The new scale and shift are folded.
  EXPECT_THAT(Steps({"y"}), ElementsAre("AffineChannel"));
  Add("Mul", {"y", "gain"}, {"along_the_width"});
  EXPECT_THAT(Steps({"along_the_width"}),
              ElementsAre("AffineChannel", "Formula"));
}

TEST_F(ChannelScalings, NothingMergesPastAnActivation) {
  Feed("x", {2, 3, 4});
  for (const char* name : {"scale", "bias", "shift"}) Weights(name, {4});
  Add("AffineChannel", {"x", "scale", "bias"}, {"y"},
      {{"order", "NHWC"}, {"activation", "relu"}});
  Add("Add", {"shift", "y"}, {"y"});
  EXPECT_THAT(After({passes::MergeChannelScalings}, {"y"}),
              ElementsAre("AffineChannel", "Formula"));
}

TEST_F(ChannelScalings, AFrozenBatchNormJoinsItsConvolution) {
  Feed("x", {2, 3, 5, 4});
  Weights("w", {4, 3, 1, 1});
  Weights("scale", {1, 4, 1, 1});
  Weights("shift", {4, 1, 1});
  Weights("row", {4});
  Add("Conv", {"x", "w"}, {"h"});
  Add("Mul", {"scale", "h"}, {"y"});
  Add("Add", {"y", "shift"}, {"y"});
  Add("Relu", {"y"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("NCHW2NHWC", "FusedConv", "NHWC2NCHW"));
  Add("Mul", {"h", "row"}, {"along_the_width"});
  EXPECT_THAT(Steps({"along_the_width"}), testing::Contains("Formula"));
}

}  // namespace
}  // namespace doppio
