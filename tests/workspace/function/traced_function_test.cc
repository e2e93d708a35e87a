#include "doppio/workspace/function/function.h"

#include <gmock/gmock.h>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::math {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

TEST(Function, IsCalledSavedExportedAndCompiled) {
  const Function f(
      [](Symbol x, Symbol w) {
        return grad([&](Symbol v) { return mean(square(matmul(x, v))); }, w);
      },
      {{"x", {kOpen, 2}}, {"w", {2}}}, {.outputs = {"slope"}});
  const Tensor x = Tensor::Of<float>({2, 2}, {1, 0, 0, 2}),
               w = Tensor::Of<float>({2}, {3, 4});
  const Tensor slope = f(x, w)[0];
  EXPECT_THAT(slope.ToVector<float>(), ElementsAre(3, 16));
  EXPECT_THAT(f(Tensor::Of<float>({1, 2}, {1, 0}), w)[0].ToVector<float>(),
              ElementsAre(6, 0));
  EXPECT_THAT(ErrorOf([&] { f(w, w); }),
              HasSubstr("\"x\" must be float32 [?, 2], but is float32 [2]"));
  EXPECT_THAT(ErrorOf([&] { f(x); }), HasSubstr("takes (x, w)"));

  const TemporaryFolder folder;
  f.Save(folder / "f");
  const Function loaded = Function::Load(folder / "f");
  EXPECT_THAT(loaded.outputs(), ElementsAre("slope"));
  EXPECT_EQ(loaded(x, w)[0], slope);
  f.ExportOnnx(folder / "f.onnx");
  EXPECT_EQ(Predictor::FromFiles(folder / "f.onnx").Run(std::array{x, w})[0],
            slope);
  const GeneratedC c =
      f.CompileToC(folder / "f.c", {.inputs = {{"x", x.type()}}});
  EXPECT_THAT(c.header, HasSubstr("float* slope"));
}

TEST(Function, OfAModelCarriesTheStatesThatItNeeds) {
  layers::Model model;
  const Symbol x = model.Input({"x", {}}), step = model.Input({"step", {}});
  const Symbol total = model.State("total", Tensor::Scalar(10.0F)),
               last = model.State("last", Tensor::Scalar(0.0F)),
               clock = model.State("clock", Tensor::Scalar(0.0F));
  model.Update(total, total + last);
  model.Update(last, x);
  model.Update(clock, clock + step);
  model.Output("y", total);
  Function f(model, {.outputs = {"y"}});
  EXPECT_THAT(f.inputs(), ElementsAre("x"));
  for (int round = 0; round < 2; ++round, f.Reset()) {
    std::vector<float> seen;
    for (const float value : {1, 2, 3, 4})
      seen.push_back(f(Tensor::Scalar(value))[0].data<float>()[0]);
    EXPECT_THAT(seen, ElementsAre(10, 10, 11, 13));
  }
  EXPECT_EQ(model.Predict("y", {}), Tensor::Scalar(10.0F));
  EXPECT_THAT(ErrorOf([&] {
                model.Update(
                    model.State("pair", Tensor::Zeros(DType::kFloat32, {2})),
                    x);
              }),
              HasSubstr("is float32 [2], but its update is float32 []"));
}

TEST(Function, FollowsTheTrainingOfATransformer) {
  using layers::Dense;
  layers::Model model(1);
  const Symbol tokens = model.Input("tokens", {kOpen, kOpen}, DType::kInt32);
  const layers::Layer net = layers::Sequential(
      {layers::Embedding(4, 8), layers::TransformerBlock(2, {.causal = true}),
       layers::RMSNorm(), Dense(4)});
  model.Output("loss", cross_entropy(net(tokens[{slice{}, slice{.stop = -1}}]),
                                     tokens[{slice{}, slice{1}}]));
  model.Output("next", argmax(net(tokens)[{0, -1}]));
  const Function next(model, {.outputs = {"next"}});
  Trainer trainer(model.workspace(), model.TrainingNet({"loss"}),
                  {.loss = "loss", .learning_rate = 0.02});
  // What follows the 0 depends on what came before it.
  model.workspace().Feed("tokens",
                         Tensor::Of<int32_t>({2, 3}, {1, 0, 2, 3, 0, 1}));
  for (int step = 0; step < 80; ++step) trainer.Step();
  EXPECT_EQ(next(Tensor::Of<int32_t>({1, 2}, {1, 0}))[0],
            Tensor::Scalar<int64_t>(2));
  EXPECT_EQ(next(Tensor::Of<int32_t>({1, 2}, {3, 0}))[0],
            Tensor::Scalar<int64_t>(1));
  EXPECT_THAT(ErrorOf([&] {
                Function([](Symbol x) { return Dense(1)(x); }, {{"x", {1, 2}}});
              }),
              HasSubstr("keeps its weights in a Model"));
}

TEST(Minimize, FindsTheBottomOfABowl) {
  const Minimum best = minimize(
      [](Symbol a, Symbol b) {
        return sum(square(a - asarray({1, 2}))) + square(b + a[1]) + 5;
      },
      {zeros({2}, DType::kFloat32), 0.0});
  EXPECT_THAT(best.x[0].value().ToVector<float>(),
              Pointwise(FloatNear(1e-4), {1, 2}));
  EXPECT_NEAR(best.x[1].item(), -2, 1e-4);
  EXPECT_NEAR(best.loss, 5, 1e-6);
  EXPECT_EQ(best.losses[0], 10);
}

}  // namespace
}  // namespace doppio::math
