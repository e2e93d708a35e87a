#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "doppio/tests/workspace/passes/net_fixture.h"

namespace doppio {
namespace {

using ::testing::ElementsAre;

class Activations : public NetFixture {
 protected:
  void Number(const char* name, double value) {
    Add("GivenTensorFill", {}, {name},
        {{"shape", std::vector<int64_t>()}, {"values", std::vector{value}}});
  }
};

TEST_F(Activations, ASpelledOutGeluGoesIntoItsLayer) {
  Number("root", std::numbers::sqrt2);
  Number("one", 1);
  Number("half", 0.5);
  Add("Dense", {"x", "w", "b"}, {"h"});
  Add("Div", {"h", "root"}, {"t"});
  Add("Erf", {"t"}, {"t"});
  Add("Add", {"t", "one"}, {"t"});
  Add("Mul", {"h", "t"}, {"t"});
  Add("Mul", {"t", "half"}, {"y"});
  for (const auto& [rows, depth, cols] :
       {std::tuple(1, 9, 200), {30, 600, 70}, {7, 40, 2}}) {
    Feed("x", {rows, depth});
    Weights("w", {depth, cols});
    Weights("b", {cols});
    EXPECT_THAT(Steps({"y"}), ElementsAre("FusedDense"));
  }
  EXPECT_THAT(Steps({"y", "h"}), ElementsAre("Dense", "Formula"));
}

TEST_F(Activations, AConvolutionTakesAFormulaOfScalarWeights) {
  Feed("x", {2, 9, 11, 4});
  Weights("w", {70, 3, 3, 4});
  Weights("gain", {1});
  Add("Conv", {"x", "w"}, {"h"}, {{"order", "NHWC"}});
  Add("HardSigmoid", {"h"}, {"t"});
  Add("Mul", {"t", "h"}, {"t"});
  Add("Mul", {"t", "gain"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedConv"));

  const NetDef def = MakeNet(ops_, {"y"});
  Net net(ws_, def);
  net.Run();
  ws_.FeedParameter("gain", Tensor::Of<float>({1}, {0}));
  net.Run();
  EXPECT_THAT(ws_.Get("y").ToVector<float>(), testing::Each(0));
}

TEST_F(Activations, GelusOneInstructionIsAccurateEverywhere) {
  std::vector<float> x = {INFINITY, 1e30F, -1e30F};
  for (int i = -8000; i <= 8000; ++i) x.push_back(i / 1000.0F);
  ws_.Feed("x", Tensor::Of({std::ssize(x)}, x));
  for (const char* text : {"x -> x * 0.5 * (1 + erf(x / 1.4142135623730951))",
                           "x -> (erf(0.7071067811865476 * x) + 1) * x / 2"}) {
    for (const Device* device : Devices()) {
      ws_.Run(
          MakeNet({MakeOperator("Formula", {"x"}, {"y"}, {{"formula", text}})}),
          {.device = device});
      const std::vector<float> y = ws_.Fetch("y").ToVector<float>();
      EXPECT_EQ(y[0], INFINITY);
      for (size_t i = 1; i < x.size(); ++i) {
        ASSERT_NEAR(y[i], x[i] * std::erfc(-x[i] / std::numbers::sqrt2) / 2,
                    2e-7 * std::abs(x[i]))
            << x[i] << " on " << device->name;
      }
    }
  }
}

TEST_F(Activations, ALayerTakesAResidualSum) {
  Feed("x", {2, 9, 70});
  Weights("w", {70, 70});
  Weights("b", {1, 1, 70});
  Add("Dense", {"x", "w"}, {"h"});
  Add("Add", {"h", "b"}, {"h"});
  Add("Add", {"h", "x"}, {"h"});
  Add("Dense", {"h", "w"}, {"y"});
  Add("Add", {"h", "y"}, {"y"});
  Add("Swish", {"y"}, {"y"});
  EXPECT_THAT(Steps({"y"}), ElementsAre("FusedDense", "FusedDense"));
}

TEST_F(Activations, WeightsThatFitSixteenBitsLoseNothing) {
  for (const DType type : {DType::kBFloat16, DType::kFloat16}) {
    for (const bool is_exact : {true, false}) {
      Weights("w", {333, 300});
      Tensor w = ws_.Fetch("w").Cast(type).Cast(DType::kFloat32);
      if (!is_exact) w.values<float>().back() = 0.1F;
      ws_.FeedParameter("w", w);
      ops_.clear();
      Add("Dense", {"x", "w"}, {"y"});
      Add("MatMul", {"y", "w"}, {"z"}, {{"trans_b", 1}});
      for (const int64_t rows : {1, 3, 4, 9, 40}) {
        Feed("x", {rows, 333});
        Steps({"y", "z"});
      }
      // The identity picks out each weight.
      Tensor eye = Tensor::Zeros(DType::kFloat32, {333, 333});
      for (int64_t i = 0; i < 333; ++i) eye.data<float>()[i * 334] = 1;
      ws_.Feed("x", eye);
      Workspace ws(&ws_);
      ws.MutableBlob("w").SetDroppable(w);
      ws.MutableBlob("w").set_is_parameter(true);
      ws.Run(MakeNet(ops_, {"y"}));
      EXPECT_EQ(ws.Fetch("y").ToVector<float>(), w.ToVector<float>());
      EXPECT_EQ(ws.Fetch("w"), w);
    }
  }
}

TEST_F(Activations, SiblingLayersAreOneStep) {
  for (const int64_t rows : {1, 5, 60}) {
    ops_.clear();
    Feed("x", {rows, 300});
    Weights("wq", {300, 200});
    Weights("wk", {70, 300});
    Weights("wv", {300, rows == 5 ? 2 : 130});
    Weights("b", {70});
    Add("Dense", {"x", "wq"}, {"q"});
    Add("Swish", {"q"}, {"q"});
    Add("FC", {"x", "wk", "b"}, {"k"}, {{"activation", "relu"}});
    Add("BatchMatMul", {"x", "wv"}, {"v"});
    EXPECT_THAT(Steps({"q", "k", "v"}), ElementsAre("SiblingLayers"));
  }
}

}  // namespace
}  // namespace doppio
