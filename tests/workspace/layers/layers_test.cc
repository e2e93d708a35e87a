#include "doppio/workspace/layers/layers.h"

#include <gmock/gmock.h>

#include <utility>

#include "doppio/core/random.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/test_device.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::layers {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

Tensor Noise(const Shape& shape) {
  Tensor tensor(DType::kFloat32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<float>()[i] = static_cast<float>(Random(1).Normal(i));
  return tensor;
}

// "name type shape" for each.
std::vector<std::string> Lines(const std::vector<Summary::Row>& rows) {
  std::vector<std::string> lines;
  for (const Summary::Row& row : rows)
    lines.push_back(fmt::format("{} {} {}", row.name, row.type, *row.shape));
  return lines;
}

int Count(const std::string& text, const std::string& word) {
  int count = 0;
  for (size_t at = 0; (at = text.find(word, at)) != text.npos; ++at) ++count;
  return count;
}

Model ThreeDense() {
  Model m;
  const Symbol first = Dense(1)(m.Input("X", {1, 4, 1, 1}));
  const Symbol flat = m.Op("Reshape", {first}, {{"shape", {1, 4}}});
  m.Output("Y", Flatten()(Dense(4)(Dense(4)(flat))));
  return m;
}

void ExpectThreeDenseByAllRoutes(const Model& m) {
  EXPECT_THAT(
      Lines(m.Find("Y").Annotations()),
      ElementsAre("dense Dense<float> [1, 4, 1, 1]",
                  "dense_2 Dense<float> [1, 4]", "dense_3 Dense<float> [1, 4]",
                  "flatten Flatten<float> [1, 4]"));
  for (const Summary& summary : {m.Summarize(), m.Find("Y").Summarize()}) {
    EXPECT_EQ(Count(summary.ToString(), "Dense<float>"), 3);
    EXPECT_EQ(Count(summary.ToString(), "Flatten<float>"), 1);
    EXPECT_EQ(summary.parameters, 2 + 20 + 20);
  }
}

TEST(Annotations, SurviveCopyingAndSaving) {
  const Model m = ThreeDense();
  ExpectThreeDenseByAllRoutes(m);
  ExpectThreeDenseByAllRoutes(m.CopyTo(TestDevice()));
  const TemporaryFolder folder;
  m.Save(folder / "m");
  ExpectThreeDenseByAllRoutes(Model::Load(folder / "m"));
}

TEST(Annotations, SurviveTheBackwardPassOfAnExpandedOperator) {
  Model m;
  const Layer entropy = Activation("CategoricalEntropy");
  m.Output("Y",
           entropy(Dense(3, {.activation = "relu"})(m.Input("X", {2, 4}))));
  const NetDef both = WithBackwardPass(m.net(), {{"Y", ""}}, {{"dense/W", ""}});
  const Summary summary = Summarize(both, m.workspace());
  std::vector<Summary::Row> rows = summary.layers;
  std::erase_if(rows, [](const Summary::Row& row) {
    return !row.type.ends_with("<float>");
  });
  EXPECT_THAT(Lines(rows),
              ElementsAre("dense Dense<float> [2, 3]",
                          "categorical_entropy CategoricalEntropy<float> [2]"));
  EXPECT_EQ(summary.parameters, 15);
}

TEST(Annotations, ListOnlyAncestors) {
  Model m(0, DType::kFloat64);
  const Symbol x = m.Input("X", {1, 4}), left = Dense(2)(x),
               right = Dense(3)(x);
  EXPECT_THAT(Lines(right.Annotations()),
              ElementsAre("dense_2 Dense<double> [1, 3]"));
  EXPECT_EQ(Concatenate()({left, right}).Annotations().size(), 3);
  EXPECT_TRUE(x.Annotations().empty());
}

TEST(Annotations, AnUpdateOfSharedStatisticsIsNoAncestor) {
  Model m;
  const Layer norm = BatchNorm();
  m.Output("P", norm(m.Input("A", {2, 3})));
  m.Output("Q", norm(m.Input("B", {2, 3})));
  const Model copy = m.CopyTo(CpuDevice());
  EXPECT_EQ(NetAsText(copy.net()), NetAsText(m.net()));
  for (const Model* model : {&std::as_const(m), &copy}) {
    EXPECT_EQ(model->net().op_size(), 2);
    EXPECT_THAT(Lines(model->Find("Q").Annotations()),
                ElementsAre("batch_norm#2 BatchNorm<float> [2, 3]"));
    EXPECT_THAT(model->InferenceNet({"Q"}).external_input(), ElementsAre("B"));
  }
}

TEST(Layers, AMisfitNamesTheOperatorAndItsOperands) {
  Model m;
  const Symbol a = m.Input("A", {2, 3}), b = m.Input("B", {4});
  EXPECT_THAT(ErrorOf([&] { m.Op("Add", {a, b}); }),
              HasSubstr(": Add(float32 [2, 3], float32 [4]): "));
  EXPECT_EQ(m.net().op_size(), 0);
  EXPECT_EQ(m.Op("Add", {a, a}).name(), "add.1");
  EXPECT_EQ(m.net().op_size(), 1);
}

TEST(Summary, CountsSharedWeightsOnce) {
  Model m;
  const Layer shared = Dense(3);
  const Symbol a = shared(m.Input("A", {1, 4})),
               b = shared(m.Input("B", {1, 4}));
  m.Output("Y", m.Op("Add", {a, b}));
  EXPECT_EQ(m.Summarize().ToString(),
            "Layer    Type          Output shape   Parameters  Multiply-adds\n"
            "-------  ------------  ------------  -----------  -------------\n"
            "dense    Dense<float>  [1, 3]                 15             12\n"
            "dense#2  Dense<float>  [1, 3]        (15 shared)             12\n"
            "Y        Add           [1, 3]                  0              0\n"
            "-------  ------------  ------------  -----------  -------------\n"
            "Total                                         15             24\n"
            "Peak activation memory: 36 bytes\n");
  const TensorType batch = {DType::kFloat32, {10, 4}};
  EXPECT_EQ(m.Summarize({{"A", batch}, {"B", batch}}).multiply_adds, 240);
  EXPECT_THAT(ErrorOf([&] { shared(m.Input("C", {1, 5})); }),
              AllOf(HasSubstr("dense/W float32 [4, 3]"), HasSubstr("[5, 3]")));
}

TEST(Layers, AMistakeNamesItsLineAndLeavesNoTrace) {
  Model m;
  const Symbol x = m.Input("X", {2, 6});
  const Layer wrong = Sequential({Dense(5), Reshape({2, 2})});
  const std::string line = fmt::format("layers_test.cc:{}", __LINE__ + 1);
  const std::string message = ErrorOf([&] { wrong(x); });
  EXPECT_THAT(message, AllOf(HasSubstr(line + ": sequential: reshape"),
                             HasSubstr("[2, 5]")));
  EXPECT_EQ(m.net().op_size() + m.init_net().op_size(), 0);
  EXPECT_FALSE(m.workspace().Has("sequential/dense/W"));

  EXPECT_THAT(ErrorOf([&] { Conv2D(1, 3)(x); }), HasSubstr("but is [2, 6]"));
  EXPECT_THAT(ErrorOf([&] { Dense(0)(x); }), HasSubstr("positive"));
  EXPECT_THAT(ErrorOf([&] { Dense(1)({x, x}); }), HasSubstr("got 2"));
  EXPECT_THAT(ErrorOf([&] { Dense(1)(Symbol()); }), HasSubstr("no input"));
  EXPECT_THAT(ErrorOf([&] { m.Op("Rleu", {x}); }), HasSubstr("\"Relu\""));
  EXPECT_THAT(ErrorOf([&] { Model().Op("Relu", {x}); }),
              HasSubstr("another model"));
  EXPECT_THAT(ErrorOf([&] { m.Output("X", x); }), HasSubstr("already has"));
  EXPECT_THAT(ErrorOf([&] { Dense(1).Named("a")(Dense(1).Named("a")(x)); }),
              HasSubstr("already named"));
  const Symbol mask = m.Input("mask", {2}, DType::kBool);
  const Symbol chosen = m.Op("BooleanMask", {x, mask});
  EXPECT_THAT(chosen.extents(), ElementsAre(kOpen, kOpen));
  EXPECT_THAT(ErrorOf([&] { Dense(1)(chosen); }), HasSubstr("cannot be open"));
}

TEST(Layers, AUsersLayerMixesLayersWeightsAndOperators) {
  const Layer residual("Residual", [inner = Dense(2)](Scope& s,
                                                      const Symbols& x) {
    const Symbol gate = s.Weights("gate", "ConstantFill", {{"value", 0.5}});
    const Symbol sum = s.Op("Add", {x[0], s.Op("Mul", {inner(x[0]), gate})});
    return s.Op("Reshape", {sum, s.Op("Shape", {x[0]})});
  });
  Model m;
  m.Output("Y", residual(residual(m.Input("X", {1, 2}))));
  EXPECT_THAT(Lines(m.Summarize().layers),
              ElementsAre("residual/dense Dense<float> [1, 2]",
                          "residual Residual<float> [1, 2]",
                          "residual#2/dense Dense<float> [1, 2]",
                          "residual#2 Residual<float> [1, 2]"));
  EXPECT_EQ(m.Summarize().parameters, 7);
  m.workspace().FeedParameter("residual/dense/W",
                              Tensor::Of<float>({2, 2}, {2, 0, 0, 4}));
  EXPECT_THAT(m.Predict("Y", {{"X", Tensor::Of<float>({1, 2}, {1, 1})}})
                  .ToVector<float>(),
              ElementsAre(4, 9));
}

// All kinds of layer at once.
Model Classifier() {
  Model m(3);
  const Symbol image = Sequential(
      {Conv2D(4, 3, {.pad = 1}), BatchNorm(), Activation("Relu"), MaxPool(2),
       AveragePool(2, 1), GlobalAveragePool()})(m.Input("image", {8, 1, 6, 6}));
  const Symbol word = Sequential({Embedding(5, 2), Reshape({-1})})(
      m.Input("word", {8, 1}, DType::kInt32));
  const Layer head = Sequential(
      {Concatenate(), TT({2, 3}, {4, 4}, {1, 2, 1}), LayerNorm(), Dropout(0.1),
       Lambda([](Scope& s, const Symbol& x) { return s.Op("Tanh", {x}); }),
       Dense(2)});
  m.Output("logits", head({image, word}));
  m.Output(
      "loss",
      m.Op("SoftmaxWithLoss",
           {m.Find("logits"), m.Input("label", {8}, DType::kInt32)}, {}, 2)[1]);
  return m;
}

TEST(Model, TrainsThenSavesAndCopiesWhole) {
  Model m = Classifier();
  EXPECT_EQ(m.Summarize().parameters, 40 + 8 + 10 + (16 + 24 + 16) + 32 + 34);
  const NamedTensors inputs = {
      {"image", Noise({4, 1, 6, 6})},
      {"word", Tensor::Of<int32_t>({4, 1}, {0, 1, 2, 3})}};
  for (const auto& [name, tensor] : inputs) m.workspace().Feed(name, tensor);
  m.workspace().Feed("label", Tensor::Of<int32_t>({4}, {0, 1, 1, 0}));
  Trainer trainer(m.workspace(), m.net(),
                  {.loss = "loss", .learning_rate = 0.02});
  for (int step = 0; step < 60; ++step) trainer.Step();
  EXPECT_LT(trainer.Step(), 0.05);
  const Tensor var = m.workspace().Fetch("sequential/batch_norm/var");
  EXPECT_NE(var.data<float>()[0], 1);

  // The inference form draws nothing at random, and changes nothing.
  const Tensor logits = m.Predict("logits", inputs);
  EXPECT_EQ(m.Predict("logits", inputs), logits);
  m.workspace().Run(m.InferenceNet({"logits"}));
  EXPECT_EQ(m.workspace().Get("sequential/batch_norm/var"), var);
  EXPECT_THAT(ErrorOf([&] { m.Predict("logits", {inputs[0]}); }),
              HasSubstr("input \"word\""));

  const TemporaryFolder folder;
  m.Save(folder.path());
  const Model loaded = Model::Load(folder.path());
  EXPECT_EQ(loaded.Predict("logits", inputs), logits);
  EXPECT_EQ(NetAsText(loaded.net()), NetAsText(m.net()));

  Model copy = m.CopyTo(TestDevice());
  EXPECT_EQ(&copy.workspace().Get("sequential_3/dense/W").memory(),
            &TestDevice().memory());
  EXPECT_THAT(copy.Predict("logits", inputs).ToVector<float>(),
              Pointwise(FloatNear(1e-4), logits.ToVector<float>()));
  copy.workspace().Run(copy.init_net());
  EXPECT_NE(copy.Predict("logits", inputs), logits);
  EXPECT_EQ(m.Predict("logits", inputs), logits);

  ThreeDense().Save(folder / "other");
  std::filesystem::rename(folder / "other/weights.npz", folder / "weights.npz");
  EXPECT_THAT(ErrorOf([&] { Model::Load(folder.path()); }),
              HasSubstr("sequential/conv2d/W"));
}

TEST(Model, ALoadedOneCanGrow) {
  Model m = ThreeDense().CopyTo(CpuDevice());
  m.Output("Z", Dense(2)(m.Find("Y")));
  EXPECT_EQ(m.Find("Z").Annotations().back().name, "dense_4");
  EXPECT_EQ(m.Predict("Z", {{"X", Noise({1, 4, 1, 1})}}).shape(),
            Shape({1, 2}));
}

TEST(Model, NumbersItsBlobsAndLayersWithoutGaps) {
  Model m;
  const Symbol x = m.Input("X", {1, 4});
  m.Input("relu.2", {1});
  EXPECT_EQ(m.Op("Relu", {x}).name(), "relu.1");
  EXPECT_THROW(m.Op("Relu", {x, x}), Error);
  const Symbol third = m.Op("Relu", {x});
  EXPECT_EQ(third.name(), "relu.3");
  EXPECT_EQ(m.Op("Split", {x}, {}, 2)[1].name(), "split.2");

  const Layer twice(
      "Twice",
      [](Scope& s, const Symbols& in) {
        return s.Op("Add", {s.Op("Relu", {in[0]}), in[1]});
      },
      2);
  twice({third, x});
  EXPECT_THROW(twice({third, m.Input("Z", {3})}), Error);
  const Symbol last = twice({third, third});
  EXPECT_EQ(last.name(), "twice#2.2");

  m.Output("H", third);
  m.Output("Y", last);
  EXPECT_THAT(m.Predict("Y", {{"X", Tensor::Of<float>({1, 4}, {1, -2, 3, 0})}})
                  .ToVector<float>(),
              ElementsAre(2, 0, 6, 0));
}

}  // namespace
}  // namespace doppio::layers
