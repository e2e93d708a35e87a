#include <gmock/gmock.h>

#include "doppio/core/operator.h"
#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;
using Epilogues = NetFixture;

TEST_F(Epilogues, AProductTakesItsBiasAndThenItsActivation) {
  Feed("x", {2, 3, 4});
  Weights("w", {4, 5});
  Weights("b", {5});
  Add("BatchMatMul", {"x", "w"}, {"h"});
  Add("Add", {"b", "h"}, {"biased"});
  Add("Tanh", {"biased"}, {"y"});
  Add("Add", {"y", "b"}, {"late"});
  const auto pass = {passes::FuseEpilogues};
  EXPECT_THAT(After(pass, {"y"}), ElementsAre("FusedDense"));
  EXPECT_THAT(After(pass, {"late"}), ElementsAre("FusedDense", "Formula"));
  EXPECT_THAT(After(pass, {"biased", "y"}),
              ElementsAre("FusedDense", "Formula"));
}

TEST_F(Epilogues, ATermThatIsBroadcastAlongTheRowIsNoBias) {
  Feed("x", {3, 3});
  Weights("w", {3, 3});
  Weights("one", {1});
  Weights("column", {3, 1});
  Add("MatMul", {"x", "w"}, {"h"});
  Add("Add", {"h", "one"}, {"y"});
  Add("Add", {"h", "column"}, {"z"});
  for (const char* output : {"y", "z"})
    EXPECT_THAT(After({passes::FuseEpilogues}, {output}),
                ElementsAre("MatMul", "Formula"));
}

// Y = 2 X + residual.
struct Doubling {
  bool forgets = false;

  void Describe(Schema& s) {
    s.Input("X")
        .Input("residual", "", kOptional)
        .Output("Y")
        .HasEpilogue({.residual = 1});
  }
  void Prepare(Shapes& s) { s.SetOutput(0, s.input(0)); }
  void Run(In<float> x, In<float> residual, Out<float> y) const {
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = 2 * x[i] + (residual.present() && !forgets ? residual[i] : 0);
  }
};

TEST_F(Epilogues, APluginTakesPartThroughItsSchema) {
  DefaultRegistry().Add<Doubling, float>("Doubling");
  Feed("x", {2, 3});
  Add("Doubling", {"x"}, {"h"});
  Add("Add", {"x", "h"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("Doubling"));
}

TEST_F(Epilogues, TheCheckerFindsOneThatIsLeftOut) {
  Registry registry = DefaultRegistry();
  registry.Add<Doubling, float>("Sound");
  registry.Add<Doubling, float>("Forgetful", {.forgets = true});
  const auto detail = [&](const char* type) {
    return CheckCall(MakeOperator(type, {"x"}, {"y"}), Draw({Normal({2, 3})}),
                     {},
                     {.registry = &registry,
                      .checks = {Check::kContract}})[Check::kContract]
        .detail;
  };
  EXPECT_EQ(detail("Sound"), "");
  EXPECT_THAT(detail("Forgetful"),
              testing::HasSubstr("with a residual in its epilogue"));
}

TEST_F(Epilogues, ResidualBlockIsItsConvolutions) {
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
  EXPECT_THAT(Steps({"y"}), ElementsAre("NCHW2NHWC", "FusedConv", "FusedConv",
                                        "MaxPool", "NHWC2NCHW"));
}

TEST_F(Epilogues, ValuesThatOthersNeedSurvive) {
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

// Both sizes of Winograd's tile, cut off at the edges, with filters that stay
// in the cache and filters that do not.
TEST_F(Epilogues, ThreeByThreeWithConstantWeights) {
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

TEST_F(Epilogues, AnOutlierStaysInItsOwnWindows) {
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

TEST_F(Epilogues, NewStatisticsAreNoticed) {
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
    EXPECT_LT(RelativeError(ws_.Get("y"), plain.Get("y")), 1e-6) << name;
  }
}

}  // namespace
}  // namespace doppio
