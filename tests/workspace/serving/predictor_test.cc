#include "doppio/workspace/predictor.h"

#include <gmock/gmock.h>

#include <future>
#include <latch>
#include <set>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/load.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

constexpr char kLayer[] = R"(
  op { type: "FC" input: ["x", "w", "b"] output: "y" }
  op { type: "Relu" input: "y" output: "y" })";

Tensor Floats(const std::vector<float>& values) {
  return Tensor::Of<float>({1, std::ssize(values)}, values);
}

NamedTensors Weights() {
  return {{"w", Tensor::Of<float>({2, 2}, {1, 2, -3, 4})},
          {"b", Tensor::Of<float>({2}, {10, 0})}};
}

std::vector<float> First(const Predictor& predictor, const Tensors& inputs) {
  return predictor.Run(inputs).at(0).ToVector<float>();
}

class PredictorTest : public testing::Test {
 protected:
  PredictorTest() {
    for (const auto& [name, tensor] : Weights())
      weights_.FeedParameter(name, tensor);
  }

  Workspace weights_;
  TemporaryFolder folder_;
};

TEST_F(PredictorTest, LoadsEachFormatFromFilesAndFromBytes) {
  const std::string init = R"(
    op { type: "GivenTensorFill" output: "w" arg { name: "shape" ints: [2, 2] }
         arg { name: "values" floats: [1, 2, -3, 4] } }
    op { type: "GivenTensorFill" output: "b" arg { name: "shape" ints: [2] }
         arg { name: "values" floats: [10, 0] } })";
  for (const char* net : {"net.pbtxt", "net.pb"}) {
    for (const char* weights : {"w.npz", "w.safetensors", "w.pbtxt", "w.pb"}) {
      SCOPED_TRACE(fmt::format("{} with {}", net, weights));
      WriteNet(folder_ / net, ParseNet(kLayer));
      IsNetFile(weights) ? WriteNet(folder_ / weights, ParseNet(init))
                         : WriteTensors(folder_ / weights, Weights());
      const std::string net_bytes = ReadFile(folder_ / net, 1000),
                        weight_bytes = ReadFile(folder_ / weights, 1000);
      for (const Predictor& predictor :
           {Predictor::FromFiles(folder_ / net, folder_ / weights),
            Predictor::FromBytes(net_bytes, weight_bytes)}) {
        EXPECT_THAT(predictor.inputs(), ElementsAre("x"));
        EXPECT_THAT(predictor.outputs(), ElementsAre("y"));
        EXPECT_THAT(First(predictor, {Floats({2, 1})}), ElementsAre(14, 0));
      }
      const auto cut = weight_bytes.substr(0, weight_bytes.size() - 5);
      EXPECT_THAT(ErrorOf([&] { Predictor::FromBytes(net_bytes, cut); }),
                  testing::StartsWith("weights: "));
    }
  }
}

TEST_F(PredictorTest, LoadsOnnx) {
  const std::string path =
      "/usr/share/libonnx-testdata/data/node/test_sub_example/model.onnx";
  for (const Predictor& predictor :
       {Predictor::FromFiles(path),
        Predictor::FromBytes(ReadFile(path, 999))}) {
    EXPECT_THAT(First(predictor, {Tensor::Of<float>({2}, {5, 7}),
                                  Tensor::Of<float>({2}, {1, 2})}),
                ElementsAre(4, 5));
  }
}

TEST_F(PredictorTest, AFailedLoadLeavesTheWorkspaceAlone) {
  const std::string init = R"(
    op { type: "ConstantFill" output: "w" arg { name: "shape" ints: [1] } }
    op { type: "Allgather" input: ["w", "zero"] output: "b" })";
  weights_.Feed("zero", Tensor::Scalar(0.0F));
  EXPECT_THAT(ErrorOf([&] { LoadModelFromBytes(weights_, kLayer, init); }),
              HasSubstr("must have an axis"));
  EXPECT_EQ(weights_.Fetch("w"), Weights()[0].second);
}

TEST_F(PredictorTest, RefusesWeightsOfWhichTheNetTakesNone) {
  const std::string net = folder_.Put("net.pbtxt", kLayer);
  WriteTensors(folder_ / "other.npz", {{"W", Floats({1})}});
  EXPECT_THAT(
      ErrorOf([&] { Predictor::FromFiles(net, folder_ / "other.npz"); }),
      testing::ContainsRegex("other.npz: .*\"W\""));
  WriteTensors(folder_ / "empty.npz", {});
  EXPECT_THAT(Predictor::FromFiles(net, folder_ / "empty.npz").inputs(),
              ElementsAre("x", "w", "b"));
}

TEST_F(PredictorTest, EightThreadsGiveTheSerialResults) {
  const NetDef net = ParseNet(R"(
    op { type: "Conv" input: ["x", "filters"] output: "h" arg { name: "kernel" i: 3 } }
    op { type: "Relu" input: "h" output: "h" }
    op { type: "Dropout" input: "h" output: "h" }
    op { type: "FC" input: ["h", "w", "b"] output: "h" }
    op { type: "Softmax" input: "h" output: "y" })");
  const Tensors drawn =
      Draw({Normal({16, 3, 3, 3}), Normal({40, 16 * 36}), Normal({40})});
  weights_.FeedParameter("filters", drawn[0]);
  weights_.FeedParameter("w", drawn[1]);
  weights_.FeedParameter("b", drawn[2]);
  const auto serve = [](const Predictor& predictor, int client) {
    Tensors all;
    for (int i = 0; i < 100; ++i) {
      const int64_t rows = (client + i / 10) % 5;
      Tensor y[] = {Tensor(DType::kFloat32, {rows, 40})};
      predictor.Run(
          Draw({Normal({rows, 3, 8, 8})}, DType::kFloat32, client * 100 + i),
          y);
      all.push_back(y[0]);
    }
    return all;
  };
  // No run has packed the weights yet, so the threads race for that too.
  const Predictor shared(weights_, net), serial(weights_, net);
  std::latch ready(8);
  std::vector<std::future<Tensors>> clients;
  for (int i = 0; i < 8; ++i) {
    clients.push_back(std::async(std::launch::async, [&, i] {
      ready.arrive_and_wait();
      return serve(shared, i);
    }));
  }
  for (const auto& client : clients) client.wait();
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(clients[i].get() == serve(serial, i));
}

TEST_F(PredictorTest, WritesEachBufferOnlyInItsOwnRun) {
  const Predictor predictor(weights_, ParseNet(kLayer));
  float buffers[3][2] = {};
  for (int i = 0; i < 3; ++i) {
    Tensor y[] = {Tensor::Borrow(DType::kFloat32, {1, 2}, buffers[i])};
    predictor.Run(Tensors{Floats({0, i + 1.0f})}, y);
  }
  EXPECT_THAT(First(predictor, {Floats({0, 9})}), ElementsAre(28, 36));
  EXPECT_THAT(buffers, ElementsAre(ElementsAre(12, 4), ElementsAre(14, 8),
                                   ElementsAre(16, 12)));
}

TEST_F(PredictorTest, ChangesNeitherInputsNorWeights) {
  const Predictor predictor(weights_, ParseNet(R"(
    op { type: "Negative" input: "x" output: "x" }
    op { type: "Add" input: ["b", "b"] output: "b" }
    op { type: "Add" input: ["x", "b"] output: "y" }
    external_input: "w"
    external_output: ["y", "x", "b", "w"])"));
  const Tensors x = {Floats({1, 2})};
  const Tensors expected = {Floats({19, -2}), Floats({-1, -2}),
                            Tensor::Of<float>({2}, {20, 0}),
                            Weights()[0].second};
  for (int run = 0; run < 3; ++run) {
    EXPECT_TRUE(predictor.Run(x) == expected);
    Tensors buffers;
    for (const Tensor& t : expected)
      buffers.push_back(Tensor::Zeros(t.dtype(), t.shape()));
    predictor.Run(x, buffers);
    EXPECT_TRUE(buffers == expected);
  }
  EXPECT_EQ(x[0], Floats({1, 2}));
  EXPECT_EQ(weights_.Fetch("b"), Weights()[1].second);
}

TEST_F(PredictorTest, SeesNewWeights) {
  const Predictor predictor(weights_, ParseNet(kLayer));
  EXPECT_THAT(First(predictor, {Floats({2, 1})}), ElementsAre(14, 0));
  weights_.FeedParameter("w", Tensor::Of<float>({2, 2}, {0, 1, 1, 0}));
  EXPECT_THAT(First(predictor, {Floats({2, 1})}), ElementsAre(11, 2));
}

TEST_F(PredictorTest, NeedsOnlyWhatItsOutputsDependOn) {
  const NetDef net = WithBackwardPass(ParseNet(std::string(kLayer) + R"(
        op { type: "Mul" input: ["y", "target"] output: "loss" })"),
                                      {{"loss", ""}}, {{"w", ""}});
  const Predictor forward(weights_, net, {.outputs = {"y"}}),
      backward(weights_, net, {.outputs = {"w_grad"}});
  EXPECT_THAT(forward.inputs(), ElementsAre("x"));
  EXPECT_THAT(First(backward, {Floats({2, 1}), Floats({3, 5})}),
              ElementsAre(6, 3, 0, 0));
}

TEST_F(PredictorTest, NoTwoRunsDrawTheSameNumbers) {
  const Predictor predictor(weights_, ParseNet(R"(
    op { type: "UniformFill" output: "y" arg { name: "shape" ints: [4] } })"));
  std::vector<std::future<std::vector<float>>> runs;
  for (int i = 0; i < 16; ++i) {
    runs.push_back(
        std::async(std::launch::async, [&] { return First(predictor, {}); }));
  }
  std::set<std::vector<float>> distinct;
  for (auto& run : runs) distinct.insert(run.get());
  EXPECT_EQ(distinct.size(), 16);
}

TEST_F(PredictorTest, RefusesMistakesAndGoesOn) {
  const NetDef net = ParseNet(kLayer);
  const auto making = [&](const PredictorOptions& options) {
    return ErrorOf([&] { const Predictor predictor(weights_, net, options); });
  };
  EXPECT_THAT(making({.outputs = {"yy"}}), HasSubstr("no output \"yy\""));
  EXPECT_THAT(making({.inputs = {"xx"}}), HasSubstr("no input \"xx\""));
  EXPECT_THAT(making({.inputs = {"w"}}), HasSubstr("the outputs need \"x\""));
  EXPECT_THAT(making({.outputs = {"y", "y"}}), HasSubstr("named twice"));

  const Predictor predictor(weights_, net);
  float memory[5] = {};
  const auto at = [&](int byte) {
    return Tensor::Borrow(DType::kFloat32, {1, 2},
                          reinterpret_cast<char*>(memory) + byte);
  };
  const auto running = [&](Tensor x, Tensor y) {
    return ErrorOf([&] { predictor.Run({&x, 1}, {&y, 1}); });
  };
  EXPECT_THAT(ErrorOf([&] { predictor.Run({}); }),
              HasSubstr("the inputs are [x], got 0"));
  EXPECT_THAT(running(at(0), Floats({0})),
              HasSubstr("is float32 [1, 2], but its buffer is float32 [1, 1]"));
  EXPECT_THAT(running(Floats({1, 2, 3}), at(0)), HasSubstr("[1, 3]"));
  EXPECT_THAT(running(at(0), at(4)), HasSubstr("overlaps"));
  EXPECT_THAT(running(at(1), at(12)), HasSubstr("not aligned"));
  EXPECT_THAT(running(Tensor::Borrow(DType::kFloat32, {1, 2}, nullptr), at(0)),
              HasSubstr("null"));
  EXPECT_EQ(running(at(0), at(8)), "no error");
  EXPECT_THAT(memory, ElementsAre(0, 0, 10, 0, 0));
}

}  // namespace
}  // namespace doppio
