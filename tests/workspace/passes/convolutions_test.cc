#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;

class ConvRewrites : public testing::Test {
 protected:
  void Feed(const std::string& name, const Shape& shape) {
    ws_.Feed(name, Draw({Normal(shape)}, DType::kFloat32, ++seed_)[0]);
  }
  void Weights(const std::string& name, const Shape& shape) {
    const double most = 1 / std::sqrt(shape.From(1).size());
    ws_.FeedParameter(
        name, Draw({Uniform(shape, shape.rank() > 1 ? -most : 0.5, most)},
                   DType::kFloat32, ++seed_)[0]);
  }
  void Add(const char* type, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs,
           const Arguments& args = {}) {
    ops_.push_back(MakeOperator(type, inputs, outputs, args));
  }

  // Holds the rewritten net to the one as written, and returns its steps.
  std::vector<std::string> Steps(const std::vector<std::string>& outputs) {
    const NetDef def = MakeNet(ops_, outputs);
    Workspace plain(&ws_);
    plain.Run(def, {.threads = 1, .optimize = false});
    std::vector<std::string> steps;
    for (const Device* device : Devices()) {
      for (const int threads : {1, 2, 3}) {
        Workspace ws(&ws_);
        Net net(ws, def, {.device = device, .threads = threads});
        steps.clear();
        for (const StepProfile& step : net.Profile())
          steps.push_back(step.type);
        for (const std::string& name : outputs) {
          EXPECT_LT(Error(ws.Fetch(name), plain.Get(name)), 2e-5)
              << name << " on " << device->name << ", " << threads
              << " threads";
        }
      }
    }
    return steps;
  }

  // Relative to the largest element.
  static double Error(const Tensor& got, const Tensor& wanted) {
    if (got.shape() != wanted.shape()) return INFINITY;
    const float *a = got.data<float>(), *b = wanted.data<float>();
    float error = 0, most = 0;
    for (int64_t i = 0; i < got.size(); ++i) {
      if (std::isnan(a[i])) return INFINITY;
      error = std::max(error, std::abs(a[i] - b[i]));
      most = std::max(most, std::abs(b[i]));
    }
    return error / most;
  }

  Workspace ws_;
  std::vector<OperatorDef> ops_;
  int seed_ = 0;
};

TEST_F(ConvRewrites, ResidualBlockIsItsConvolutions) {
  Feed("x", {2, 5, 9, 8});
  Weights("w1", {20, 5, 3, 3});
  Weights("w2", {20, 20, 1, 1});
  for (const char* name : {"b", "scale", "bias", "mean", "var"})
    Weights(name, {20});
  const auto normalise = [&](const char* name) {
    Add("SpatialBN", {name, "scale", "bias", "mean", "var"}, {name},
        {{"is_test", 1}});
  };
  Add("Conv", {"x", "w1", "b"}, {"h"}, {{"pad", 1}});
  normalise("h");
  Add("Relu", {"h"}, {"h"});
  Add("Conv2D", {"h", "w2"}, {"y"});
  normalise("y");
  Add("Sum", {"h", "y"}, {"y"});
  Add("Relu", {"y"}, {"y"});
  Add("MaxPool", {"y"}, {"y"}, {{"kernel", 2}});
  EXPECT_THAT(Steps({"y"}),
              ElementsAre("NCHW2NHWC", "Conv", "Conv", "MaxPool", "NHWC2NCHW"));
}

TEST_F(ConvRewrites, OnlyScalesAlongTheChannelsMerge) {
  Feed("x", {2, 4, 4, 4});
  Weights("w", {4, 4, 1, 1});
  for (const char* name : {"scale", "bias", "gain", "shift"})
    Weights(name, {4});
  const Arguments channels = {{"broadcast", 1}, {"axis", 1}};
  Add("Conv", {"x", "w"}, {"y"});
  Add("AffineChannel", {"y", "scale", "bias"}, {"y"});
  Add("Mul", {"y", "gain"}, {"y"}, channels);
  Add("Add", {"y", "shift"}, {"y"}, channels);
  // The formulas make the scale and the shift.
  EXPECT_THAT(Steps({"y"}), ElementsAre("Formula", "Formula", "NCHW2NHWC",
                                        "Conv", "NHWC2NCHW"));
  Add("Mul", {"y", "gain"}, {"along_the_width"});
  Steps({"along_the_width"});
}

TEST_F(ConvRewrites, ValuesThatOthersNeedSurvive) {
  Feed("x", {2, 4, 6, 6});
  Feed("row", {6});
  Weights("w", {4, 4, 3, 3});
  const Arguments pad = {{"pad", 1}};
  Add("Conv", {"x", "w"}, {"fetched"}, pad);
  Add("Add", {"fetched", "x"}, {"a"});
  Add("Conv", {"a", "w"}, {"twice"}, pad);
  Add("Add", {"twice", "twice"}, {"b"});
  Add("Conv", {"b", "w"}, {"c"}, pad);
  Add("Add", {"c", "b"}, {"c"});
  Add("Conv", {"c", "w"}, {"d"}, pad.With({"activation", "tanh"}));
  Add("Add", {"d", "c"}, {"d"});
  Add("Conv", {"d", "w"}, {"e"}, pad);
  Add("Add", {"e", "row"}, {"e"});
  Add("Transpose", {"c"}, {"f"});
  Steps({"fetched", "e", "f"});
}

TEST_F(ConvRewrites, ChannelsStayLastThroughJoinsAndBroadcasts) {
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

TEST_F(ConvRewrites, BackwardPassKeepsTheChannelsLast) {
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
              ElementsAre("NCHW2NHWC", "Conv", "MaxPool", "AveragePool",
                          "AveragePoolGradient", "MaxPoolGradient",
                          "ConvGradient", "NHWC2NCHW"));
}

TEST_F(ConvRewrites, BatchStatisticsKeepTheChannelsLast) {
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

// Both sizes of Winograd's tile, cut off at the edges, with filters that stay
// in the cache and filters that do not.
TEST_F(ConvRewrites, ThreeByThreeWithConstantWeights) {
  const struct {
    int64_t batch, side, channels, filters;
    const char* activation;
  } cases[] = {{1, 13, 33, 40, "none"},
               {2, 19, 35, 32, "tanh"},
               {3, 18, 48, 128, "relu"}};
  for (const auto& c : cases) {
    ops_.clear();
    Feed("x", {c.batch, c.channels, c.side, c.side + 1});
    Feed("shortcut", {c.batch, c.filters, c.side, c.side - 1});
    Feed("pixels", {c.batch, c.side, c.side, c.channels});
    Weights("w", {c.filters, c.channels, 3, 3});
    Weights("taps", {c.filters, 3, 3, c.channels});
    Weights("b", {c.filters});
    Add("Conv", {"x", "w", "b"}, {"y"}, {{"pads", {2, 0, 0, 0}}});
    Add("Add", {"y", "shortcut"}, {"y"});
    Add("Conv", {"pixels", "taps"}, {"z"},
        {{"pad", 1}, {"order", "NHWC"}, {"activation", c.activation}});
    Steps({"y", "z"});
  }
}

TEST_F(ConvRewrites, AnOutlierStaysInItsOwnWindows) {
  constexpr int64_t kChannels = 32;
  Weights("w", {kChannels, 3, 3, kChannels});
  Add("Conv", {"x", "w"}, {"y"}, {{"pad", 1}, {"order", "NHWC"}});
  Net net(ws_, MakeNet(ops_, {"y"}));
  for (const int64_t side : {13, 26}) {  // Both sizes of Winograd's tile.
    Feed("x", {1, side, side, kChannels});
    net.Run();
    const Tensor x = ws_.Fetch("x"), before = ws_.Fetch("y");
    for (const float outlier : {1e5F, -1e30F, INFINITY, NAN}) {
      for (const int64_t at : {int64_t{0}, int64_t{5}, side - 1}) {
        Tensor changed = x;
        changed.data<float>()[(at * side + at) * kChannels + 7] = outlier;
        ws_.Feed("x", changed);
        net.Run();
        const float* y = ws_.Get("y").data<float>();
        int64_t disturbed = 0;
        for (int64_t i = 0; i < before.size(); ++i) {
          const int64_t row = i / kChannels / side,
                        column = i / kChannels % side;
          if (std::abs(row - at) <= 1 && std::abs(column - at) <= 1) continue;
          disturbed += !(std::abs(y[i] - before.data<float>()[i]) < 1e-4);
        }
        EXPECT_EQ(disturbed, 0) << outlier << " at " << at << " of " << side;
      }
    }
  }
}

TEST_F(ConvRewrites, NewStatisticsAreNoticed) {
  Feed("x", {1, 2, 3, 3});
  Weights("w", {4, 2, 1, 1});
  for (const char* name : {"scale", "bias", "mean", "var"}) Weights(name, {4});
  Add("Conv", {"x", "w"}, {"y"});
  Add("SpatialBN", {"y", "scale", "bias", "mean", "var"}, {"y"},
      {{"is_test", 1}});
  const NetDef def = MakeNet(ops_, {"y"});
  Net net(ws_, def);
  net.Run();
  for (const char* name : {"w", "mean"}) {
    Weights(name, ws_.Fetch(name).shape());
    net.Run();
    Workspace plain(&ws_);
    plain.Run(def, {.optimize = false});
    EXPECT_LT(Error(ws_.Get("y"), plain.Get("y")), 1e-6) << name;
  }
}

}  // namespace
}  // namespace doppio
