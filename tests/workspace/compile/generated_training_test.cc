// The compiled training step, against a Trainer.

#include <gmock/gmock.h>

#include <cmath>

#include "doppio/proto/net_file.h"
#include "doppio/tests/workspace/compile/built_net.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

class GeneratedTraining : public testing::Test {
 protected:
  void AddWeights(const std::map<std::string, Shape>& shapes) {
    for (int64_t seed = 0; const auto& [name, shape] : shapes) {
      workspace_.FeedParameter(
          name, Draw({Uniform(shape, name == "variance" ? 0.1 : -0.5, 0.5)},
                     DType::kFloat32, ++seed)[0]);
    }
  }

  static BuiltNet::Inputs Batch(const Shape& shape, int64_t seed) {
    std::vector<Tensor> drawn = Draw(
        {Normal(shape), Integers({shape[0]}, 0, 3)}, DType::kFloat32, seed);
    return {{"x", drawn[0]}, {"labels", drawn[1]}};
  }

  static CompileOptions OptionsFor(const Shape& shape,
                                   const TrainingOptions& training) {
    return {.inputs = {FloatPort("x", shape),
                       {"labels", {DType::kInt32, {shape[0]}}}},
            .outputs = {"logits"},
            .training = training};
  }

  void ExpectSameSteps(const NetDef& net, const Shape& shape,
                       const TrainingOptions& training) {
    BuiltNet built(workspace_, net, OptionsFor(shape, training));
    Trainer trainer(workspace_, net, training);
    const double rate = built.learning_rate();
    for (int step = 0; step < 12; ++step) {
      const BuiltNet::Inputs batch = Batch(shape, step);
      for (const auto& [name, tensor] : batch) workspace_.Feed(name, tensor);
      const double factor = step < 6 ? 1 : 0.5;
      built.learning_rate() = rate * factor;
      ASSERT_EQ(built.Train(batch), "");
      ASSERT_NEAR(built.loss, trainer.Step(factor), 2e-5) << "step " << step;
    }
    workspace_.Run(InferenceForm(net, workspace_.registry()));
    built.Run({{"x", workspace_.Fetch("x")}});
    EXPECT_THAT(built.Floats("logits"),
                testing::Pointwise(testing::FloatNear(1e-4),
                                   workspace_.Get("logits").ToVector<float>()));
  }

  Workspace workspace_;
  const std::string loss_ = "cross_entropy(logits, labels)";
};

class GeneratedPerceptron : public GeneratedTraining {
 protected:
  GeneratedPerceptron() {
    AddWeights({{"w1", {21, 7}}, {"b1", {21}}, {"w2", {3, 21}}, {"b2", {3}}});
  }

  const NetDef net_ = ParseNet(R"(
      op { type: "FC" input: ["x", "w1", "b1"] output: "h" }
      op { type: "Tanh" input: "h" output: "h" }
      op { type: "Dropout" input: "h" output: "h" arg { name: "ratio" f: 0.25 } }
      op { type: "FC" input: ["h", "w2", "b2"] output: "logits" })");
  const Shape shape_ = {9, 7};
};

TEST_F(GeneratedPerceptron, TakesTheStepsOfAdam) {
  ExpectSameSteps(net_, shape_,
                  {.loss = loss_, .learning_rate = 0.02, .weight_decay = 0.1});
}

TEST_F(GeneratedPerceptron, TakesTheStepsOfSgd) {
  ExpectSameSteps(net_, shape_,
                  {.loss = loss_,
                   .optimizer = Optimizer::kSgd,
                   .learning_rate = 0.1,
                   .momentum = 0.9,
                   .clip = 0.5});
}

TEST_F(GeneratedPerceptron, TakesTheStepsOfAdagrad) {
  ExpectSameSteps(
      net_, shape_,
      {.loss = loss_, .optimizer = Optimizer::kAdagrad, .frozen = {"*1"}});
}

TEST_F(GeneratedPerceptron, SkipsABadBatchAndStartsAgainOnReset) {
  BuiltNet built(workspace_, net_, OptionsFor(shape_, {.loss = loss_}));
  const BuiltNet::Inputs good = Batch(shape_, 0);
  built.Train(good);
  built.Train(good);
  const float second = built.loss;
  built.Reset();
  built.Train(good);
  BuiltNet::Inputs bad = good;
  bad["x"].data<float>()[5] = NAN;
  EXPECT_THAT(built.Train(bad), testing::HasSubstr("not finite"));
  bad = good;
  bad["labels"].data<int32_t>()[8] = 3;
  EXPECT_THAT(built.Train(bad), testing::HasSubstr("label"));
  built.Train(good);
  EXPECT_EQ(built.loss, second);
}

TEST_F(GeneratedPerceptron, RefusesKfac) {
  EXPECT_THAT(ErrorOf([&] {
                CompileToC(workspace_, net_,
                           OptionsFor(shape_, {.loss = loss_,
                                               .optimizer = Optimizer::kKfac}));
              }),
              testing::HasSubstr("SGD, Adam or Adagrad"));
}

TEST_F(GeneratedTraining, KeepsTheRunningStatisticsOfAConvolution) {
  AddWeights({{"filters", {9, 2, 3, 3}},
              {"scale", {9}},
              {"shift", {9}},
              {"mean", {9}},
              {"variance", {9}},
              {"w", {3, 81}},
              {"b", {3}}});
  const NetDef net = ParseNet(R"(
      op { type: "Conv" input: ["x", "filters"] output: "c"
           arg { name: "kernel" i: 3 } arg { name: "pad" i: 1 } }
      op { type: "SpatialBN" input: ["c", "scale", "shift", "mean", "variance"]
           output: ["n", "mean", "variance", "saved_mean", "saved_variance"] }
      op { type: "MaxPool" input: "n" output: "p"
           arg { name: "kernel" i: 2 } arg { name: "stride" i: 2 } }
      op { type: "FC" input: ["p", "w", "b"] output: "logits" })");
  ExpectSameSteps(net, {4, 2, 6, 6},
                  {.loss = loss_, .optimizer = Optimizer::kSgd});
}

TEST_F(GeneratedTraining, TrainsThroughAnLstm) {
  AddWeights({{"W", {1, 20, 4}}, {"R", {1, 20, 5}}, {"w", {5, 3}}});
  const NetDef net = ParseNet(R"(
      op { type: "Transpose" input: "x" output: "t"
           arg { name: "axes" ints: [1, 0, 2] } }
      op { type: "LSTM" input: ["t", "W", "R"] output: ["", "h"] }
      op { type: "Squeeze" input: "h" output: "h" arg { name: "dims" ints: 0 } }
      op { type: "Dense" input: ["h", "w"] output: "logits" })");
  ExpectSameSteps(net, {2, 6, 4}, {.loss = loss_, .learning_rate = 0.02});
}

// The table's name is that of the state's member for the rate.
class GeneratedTable : public GeneratedTraining {
 protected:
  GeneratedTable() { AddWeights({{"learning_rate", {4000, 3}}}); }

  // The state has room for so many tables, and for less than one more.
  void ExpectSameStepsIn(int tables, const std::string& text,
                         Optimizer optimizer) {
    const NetDef net = ParseNet(R"(
        op { type: "Formula" input: "x" output: "size" arg { name: "formula" s: "x -> 3 * x" } }
        op { type: "Cast" input: "size" output: "ids" arg { name: "to" s: "int32" } })" +
                                text);
    const TrainingOptions training = {
        .loss = loss_, .optimizer = optimizer, .learning_rate = 0.1};
    EXPECT_EQ(
        CompileToC(workspace_, net, OptionsFor({8, 5}, training)).state_bytes /
            (4000 * 3 * 4),
        tables);
    ExpectSameSteps(net, {8, 5}, training);
  }
};

TEST_F(GeneratedTable, IsUpdatedRowByRow) {
  ExpectSameStepsIn(3, R"(
      op { type: "Gather" input: ["learning_rate", "ids"] output: "rows" }
      op { type: "ReduceSum" input: "rows" output: "logits"
           arg { name: "axes" ints: 1 } arg { name: "keepdims" i: 0 } })",
                    Optimizer::kAdam);
}

TEST_F(GeneratedTable, HasOneGradientForAllStepsOfAScan) {
  ExpectSameStepsIn(2, R"(
      op { type: "Transpose" input: "ids" output: "steps" }
      op { type: "ConstantFill" output: "zeros" arg { name: "shape" ints: [8, 3] } }
      op { type: "Scan" input: ["zeros", "steps"] output: "logits"
        arg { name: "num_carried" i: 1 }
        arg { name: "body" n { external_input: ["h", "i"] external_output: "h"
          op { type: "Gather" input: ["learning_rate", "i"] output: "rows" }
          op { type: "Add" input: ["h", "rows"] output: "h" }
          op { type: "Tanh" input: "h" output: "h" } } } })",
                    Optimizer::kSgd);
}

// As examples/classifier/run does, which asks the runtime for this accuracy.
TEST_F(GeneratedTraining, TrainsTheClassifier) {
  const std::string example = DOPPIO_SOURCE_DIR "/examples/classifier/",
                    data = "/usr/share/datasets/fashion-mnist/";
  constexpr int64_t kBatch = 64, kEpochs = 5;
  const NetDef net =
      LoadModel(workspace_, example + "model.pbtxt", example + "init.pbtxt");
  BuiltNet built(workspace_, net,
                 {.inputs = {{"images", {DType::kUInt8, {kBatch, 28, 28}}},
                             {"labels", {DType::kUInt8, {kBatch}}}},
                  .outputs = {"accuracy"},
                  .training = TrainingOptions{.loss = "loss"}});
  Tensor images = ReadTensor(data + "train-images-idx3-ubyte.gz"),
         labels = ReadTensor(data + "train-labels-idx1-ubyte.gz");
  const auto call = [&](const char* function, int64_t batch, float& result) {
    return built.Call(function,
                      {images.data<uint8_t>() + batch * kBatch * 28 * 28,
                       labels.data<uint8_t>() + batch * kBatch, &result});
  };
  const int64_t batches = labels.size() / kBatch, steps = kEpochs * batches;
  const double rate = built.learning_rate();
  for (int64_t step = 0; step < steps; ++step) {
    built.learning_rate() =
        rate * static_cast<double>(steps - step) / static_cast<double>(steps);
    ASSERT_EQ(call("train", step % batches, built.loss), "");
  }
  images = ReadTensor(data + "t10k-images-idx3-ubyte.gz");
  labels = ReadTensor(data + "t10k-labels-idx1-ubyte.gz");
  const int64_t tests = labels.size() / kBatch;
  double accuracy = 0;
  for (int64_t batch = 0; batch < tests; ++batch) {
    float share = 0;
    ASSERT_EQ(call("run", batch, share), "");
    accuracy += share / static_cast<double>(tests);
  }
  RecordProperty("accuracy", fmt::format("{:.4f}", accuracy));
  EXPECT_GE(accuracy, 0.865);
}

}  // namespace
}  // namespace doppio
