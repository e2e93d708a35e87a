#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "doppio/core/examples.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::layers {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

Tensor Sequences(const Shape& shape) {
  return Draw({Normal(shape)}, DType::kFloat32)[0];
}

// So many elements from `first` on, in another shape.
Tensor Piece(const Tensor& whole, int64_t first, const Shape& shape) {
  const float* from = whole.data<float>() + first;
  return Tensor::Of(shape, std::vector<float>(from, from + shape.size()));
}

void ExpectNear(const Tensor& a, const Tensor& b) {
  EXPECT_THAT(a.ToVector<float>(),
              Pointwise(FloatNear(1e-6), b.ToVector<float>()));
}

TEST(RecurrentLayers, HaveTheStatedShapesAndWeights) {
  Model m;
  const Symbol x = m.Input("X", {2, 7, 3});
  const Symbols both =
      LSTM(4, {.layers = 2, .bidirectional = true}).Results({x});
  EXPECT_EQ(both[0].shape(), Shape({2, 7, 8}));
  EXPECT_EQ(both[1].shape(), Shape({2, 8, 4}));
  EXPECT_EQ(m.Find("lstm/W").shape(), Shape({2, 16, 3}));
  EXPECT_EQ(m.Find("lstm/W_2").shape(), Shape({2, 16, 8}));
  EXPECT_EQ(both[0].Summarize().parameters, 32 * (3 + 4 + 2 + 8 + 4 + 2));
  EXPECT_EQ(GRU(5, {.sequence = false})(x).shape(), Shape({2, 5}));
  const Symbols steps_first =
      RNN(5, {.batch_first = false, .bias = false}, "relu").Results({x});
  EXPECT_EQ(steps_first[0].shape(), Shape({2, 7, 5}));
  EXPECT_EQ(steps_first[1].shape(), Shape({7, 1, 5}));
  EXPECT_FALSE(m.workspace().Has("rnn/B"));
}

TEST(RecurrentLayers, AnLstmStartsWithItsForgetGatesOpen) {
  Model m(0, DType::kFloat64);
  LSTM(1, {.bidirectional = true})(m.Input("X", {1, 1, 1}));
  EXPECT_EQ(m.workspace().Fetch("lstm/B"),
            Tensor::Of<double>({2, 8}, {0, 0, 1, 0, 0, 0, 0, 0,  //
                                        0, 0, 1, 0, 0, 0, 0, 0}));
}

TEST(RecurrentLayers, TheLastStateContinuesTheSequence) {
  const RecurrentOptions deep = {.layers = 3, .dropout = 0.5};
  for (const auto& [layer, parts] :
       {std::pair(LSTM(4, deep), 6), {GRU(4, deep), 3}, {RNN(4, deep), 3}}) {
    Model m;
    const Symbols results = layer.Results(
        {m.Input("X", {1, 5, 2}), {}, m.Input("state", {1, parts, 4})});
    m.Output("Y", results[0]);
    m.Output("next", results[1]);
    const Tensor x = Sequences({1, 9, 2}), start = Sequences({1, parts, 4});
    const Tensor whole = m.Predict("Y", {{"X", x}, {"state", start}});
    const Tensor middle =
        m.Predict("next", {{"X", Piece(x, 0, {1, 6, 2})}, {"state", start}});
    ExpectNear(
        m.Predict("Y", {{"X", Piece(x, 12, {1, 3, 2})}, {"state", middle}}),
        Piece(whole, 24, {1, 3, 4}));
  }
}

TEST(RecurrentLayers, APaddedRowGivesWhatItGivesAlone) {
  Model m;
  const Layer lstm =
      LSTM(3, {.layers = 2, .bidirectional = true, .sequence = false});
  m.Output("padded", lstm({m.Input("X", {2, 6, 2}),
                           m.Input("lengths", {2}, DType::kInt32)}));
  m.Output("alone", lstm(m.Input("row", {1, 6, 2})));
  const Tensor x = Sequences({2, 6, 2});
  const Tensor padded = m.Predict(
      "padded", {{"X", x}, {"lengths", Tensor::Of<int32_t>({2}, {4, 6})}});
  ExpectNear(Piece(padded, 0, {1, 6}),
             m.Predict("alone", {{"row", Piece(x, 0, {1, 4, 2})}}));
  ExpectNear(Piece(padded, 6, {1, 6}),
             m.Predict("alone", {{"row", Piece(x, 12, {1, 6, 2})}}));
}

TEST(RecurrentLayers, LearnToRecallTheFirstStepAndSurviveSaving) {
  const RecurrentOptions last = {.layers = 2, .sequence = false};
  const Tensor x = Sequences({32, 5, 1});
  Tensor first(DType::kFloat32, {32, 1});
  for (int i = 0; i < 32; ++i) first.data<float>()[i] = x.data<float>()[5 * i];
  for (const Layer& layer : {LSTM(8, last), GRU(8, last), RNN(8, last)}) {
    Model m;
    m.Output("Y", Dense(1)(layer(m.Input("X", x.shape()))));
    const Symbol error = m.Op("Sub", {m.Find("Y"), m.Input("first", {32, 1})});
    m.Output("loss", m.Op("SumSqrElements", {error}, {{"average", 1}}));
    m.workspace().Feed("X", x);
    m.workspace().Feed("first", first);
    Trainer trainer(m.workspace(), m.net(),
                    {.loss = "loss", .learning_rate = 0.02});
    const double before = trainer.Step();
    for (int step = 0; step < 200; ++step) trainer.Step();
    EXPECT_LT(trainer.Step(), before / 50);
    const TemporaryFolder folder;
    m.Save(folder / "m");
    ExpectNear(Model::Load(folder / "m").Predict("Y", {{"X", x}}),
               m.Predict("Y", {{"X", x}}));
  }
}

TEST(RecurrentLayers, NameTheirMistakes) {
  Model m;
  const Symbol x = m.Input("X", {2, 5, 3}), flat = m.Input("flat", {2, 4});
  EXPECT_THAT(ErrorOf([&] { LSTM(4)(flat); }),
              HasSubstr("[batch, steps, features], but is [2, 4]"));
  EXPECT_THAT(ErrorOf([&] { LSTM(4)({x, {}, flat}); }),
              HasSubstr("the state must be [2, 2, 4]"));
  EXPECT_THAT(ErrorOf([&] { GRU(4)({x, m.Input("n", {5}, DType::kInt32)}); }),
              HasSubstr("lengths must be [2]"));
  EXPECT_THAT(ErrorOf([&] { GRU(0)(x); }), HasSubstr("units must be positive"));
  EXPECT_THAT(ErrorOf([&] { GRU(1, {.layers = 0})(x); }),
              HasSubstr("layers must be positive"));
  EXPECT_THAT(ErrorOf([&] { RNN(1, {}, "gelu")(x); }), HasSubstr("gelu"));
  EXPECT_EQ(m.net().op_size() + m.init_net().op_size(), 0);
}

}  // namespace
}  // namespace doppio::layers
