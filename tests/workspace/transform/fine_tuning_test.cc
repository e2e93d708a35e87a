#include "doppio/workspace/transform/fine_tuning.h"

#include <filesystem>
#include <map>

#include "doppio/core/random.h"
#include "doppio/proto/defs.h"
#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/onnx/model_writer.h"
#include "doppio/workspace/train/fit.h"

namespace doppio {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::vector<float> Drawn(int count, int seed) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = static_cast<float>(Random(seed).Normal(i) / 4);
  return values;
}

// A classifier of 32 features, with a layer in each of the exporters' forms.
class FineTuning : public OnnxImport {
 protected:
  FineTuning() {
    Start(2);
    graph()
        .mutable_input(0)
        ->mutable_type()
        ->mutable_tensor_type()
        ->mutable_shape()
        ->mutable_dim(1)
        ->set_dim_value(32);
    auto& y = *graph().mutable_output(0)->mutable_type()->mutable_tensor_type();
    y.set_elem_type(1);
    y.mutable_shape()->add_dim();
    y.mutable_shape()->add_dim()->set_dim_value(2);
    model_.add_metadata_props()->set_key("author");
    Floats("w1", {32, 32}, Drawn(1024, 1));
    Floats("w2", {32, 32}, Drawn(1024, 2));
    Floats("w3", {2, 32}, Drawn(64, 3));
    Floats("b1", {32}, std::vector<float>(32));
    Floats("b3", {2}, {0, 1});
    Node("Identity", {"b1"}, "b2");
    Node("MatMul", {"x", "w1"}, "p");
    Node("Add", {"p", "b1"}, "a");
    Node("Tanh", {"a"}, "h1");
    Node("Transpose", {"w2"}, "turned");
    Node("Gemm", {"h1", "turned", "b2"}, "h2");
    Node("Gemm", {"h2", "w3", "b3"}, "y");
    Set("transB", 1);
    Save();
    std::vector<int64_t> labels;
    for (int i = 0; i < 16; ++i) labels.push_back(x_.data<float>()[32 * i] > 0);
    WriteTensors(folder_ / "d.npz",
                 {{"x", x_}, {"labels", Tensor::Of<int64_t>({16}, labels)}});
  }

  std::string Tune(const std::string& model, const std::string& flags,
                   int status = 0) {
    return Doppio(
        fmt::format(
            "train {} --data d.npz --loss 'cross_entropy(y, "
            "labels)' --report 40 --lr 0.02 {} {}",
            model, flags,
            flags.find("--steps") == std::string::npos ? "--steps 40" : ""),
        status);
  }
  std::vector<float> Scores(const std::string& model,
                            const std::string& weights = "") {
    Workspace workspace;
    const NetDef net = LoadModel(workspace, folder_ / model,
                                 weights.empty() ? "" : folder_ / weights);
    workspace.Feed("x", x_);
    workspace.Run(net);
    return workspace.Fetch("y").ToVector<float>();
  }
  onnx::file::Model File(const std::string& name) {
    onnx::file::Model model;
    EXPECT_TRUE(model.ParseFromString(Read(name)));
    return model;
  }
  std::vector<std::string> Operators(const std::string& name) {
    std::vector<std::string> types;
    const onnx::file::Model model = File(name);
    for (const auto& node : model.graph().node())
      types.push_back(node.op_type());
    return types;
  }
  std::map<std::string, Tensor> Weights(const std::string& name) {
    const NamedTensors all = ReadTensorFile({.path = folder_ / name});
    return {all.begin(), all.end()};
  }
  static auto AreClose(const std::vector<float>& values) {
    return testing::Pointwise(testing::FloatNear(2e-4F), values);
  }

  const Tensor x_ = Tensor::Of<float>({16, 32}, Drawn(512, 4));
};

TEST_F(FineTuning, ATunedFileKeepsItsGraphAndPartsWhatWasMerged) {
  EXPECT_THAT(Tune("m.onnx", "--output t.onnx"), HasSubstr("accuracy"));
  Tune("m.onnx", "--output t.npz");
  EXPECT_EQ(Scores("t.onnx"), Scores("m.onnx", "t.npz"));
  EXPECT_NE(Scores("t.onnx"), Scores("m.onnx"));
  EXPECT_THAT(Operators("t.onnx"), ElementsAre("MatMul", "Add", "Tanh",
                                               "Transpose", "Gemm", "Gemm"));
  EXPECT_NE(Weights("t.onnx").at("b1"), Weights("t.onnx").at("b2"));
  EXPECT_EQ(File("t.onnx").metadata_props(0).key(), "author");

  Tune("m.onnx", "--output m.onnx");
  EXPECT_TRUE(Read("m.onnx") == Read("t.onnx"));
}

TEST_F(FineTuning, AdaptersGiveTheSameAloneAndMerged) {
  Tune("m.onnx",
       "--lora 2 --output t.onnx --adapters a.npz --checkpoint c.npz");
  Tune("m.onnx", "--lora 2 --output t.npz");
  EXPECT_EQ(Operators("t.onnx"), Operators("m.onnx"));
  EXPECT_EQ(Weights("a.npz").size(), 6);
  EXPECT_EQ(Weights("t.npz").size(), 6);
  const std::vector<float> merged = Scores("t.onnx");
  for (const char* weights : {"a.npz", "c.npz", "t.npz"})
    EXPECT_THAT(Scores("m.onnx", weights), AreClose(merged)) << weights;
  for (int i = 0; i < 16; ++i)
    EXPECT_EQ(merged[2 * i + 1] > merged[2 * i], x_.data<float>()[32 * i] > 0);

  // The others stay as they were, and have no state.
  const auto before = Weights("m.onnx"), after = Weights("c.npz");
  for (const auto& [name, tensor] : before) {
    EXPECT_EQ(after.at(name), tensor);
    EXPECT_FALSE(after.contains("doppio/adam/mean/" + name));
  }
}

TEST_F(FineTuning, AdaptersOfQuantisedWeightsBecomeNodes) {
  Doppio("quantize m.onnx --bits 4 --exact-activations --output q.onnx");
  ASSERT_THAT(Operators("q.onnx"), Contains("MatMulNBits"));
  Tune("q.onnx", "--lora 2 --output t.onnx --adapters a.npz");
  EXPECT_THAT(Scores("t.onnx"), AreClose(Scores("q.onnx", "a.npz")));
  EXPECT_NE(Scores("t.onnx"), Scores("q.onnx"));
  EXPECT_GT(Operators("t.onnx").size(), Operators("q.onnx").size());

  // A second run goes on with those nodes.
  Tune("t.onnx", "--lora 2 --output u.onnx --adapters a.npz");
  EXPECT_EQ(Operators("u.onnx"), Operators("t.onnx"));
  EXPECT_THAT(Scores("u.onnx"), AreClose(Scores("q.onnx", "a.npz")));
  EXPECT_NE(Scores("u.onnx"), Scores("t.onnx"));
}

TEST_F(FineTuning, PatternsChooseTheAdaptedLayers) {
  const std::string printed =
      Tune("m.onnx", "--lora 2 --lora-layers 'w*' --freeze w1 --train w3");
  EXPECT_THAT(printed, HasSubstr("w2.lora_A"));
  EXPECT_THAT(printed, HasSubstr("w3 "));
  EXPECT_THAT(printed, Not(HasSubstr("w1")));
  EXPECT_THAT(printed, Not(HasSubstr("w3.lora")));
  EXPECT_THAT(Tune("m.onnx", "--lora 2 --lora-layers query", 1),
              HasSubstr("no dense layer's weight fits \"query\""));
  EXPECT_THAT(Tune("m.onnx", "--lora 0", 1), HasSubstr("from 1 to 4096"));
  EXPECT_THAT(Tune("m.onnx", "--adapters a.npz", 1), HasSubstr("no adapters"));
}

TEST_F(FineTuning, AdaptersThatDoNotFitAreRefused) {
  const Tensor a = Tensor::Zeros(DType::kFloat32, {32, 2});
  WriteTensors(folder_ / "a.npz", {{"w1.lora_A", a}, {"w1.lora_B", a}});
  EXPECT_THAT(ErrorOf([&] { Scores("m.onnx", "a.npz"); }),
              HasSubstr("must be [32, rank] and [rank, 32]"));
  WriteTensors(folder_ / "a.npz", {{"w4.lora_A", a}});
  EXPECT_THAT(ErrorOf([&] { Scores("m.onnx", "a.npz"); }),
              HasSubstr("adapter for \"w4\""));
}

TEST_F(FineTuning, ANewOutputLayerIsDeclaredAndTrainedWhole) {
  Tune("m.onnx", "--classes 5 --lora 2 --output t.onnx --adapters a.npz");
  EXPECT_EQ(Weights("a.npz").at("w3").shape(), Shape({5, 32}));
  EXPECT_FALSE(Weights("a.npz").contains("w3.lora_A"));
  ASSERT_EQ(Scores("t.onnx").size(), 16 * 5);
  EXPECT_THAT(Scores("m.onnx", "a.npz"), AreClose(Scores("t.onnx")));
  const onnx::file::Model tuned = File("t.onnx");
  EXPECT_EQ(
      tuned.graph().output(0).type().tensor_type().shape().dim(1).dim_value(),
      5);
}

TEST_F(FineTuning, AllThatIsTrainedStaysWithTheAdapters) {
  Tune("m.onnx", "--classes 5 --lora 2 --train b1 --adapters a.npz");
  Tune("m.onnx", "--params a.npz --classes 5 --steps 0 --adapters b.npz");
  EXPECT_EQ(Weights("b.npz").at("w3"), Weights("a.npz").at("w3"));
  Tune("m.onnx", "--params a.npz --steps 2 --adapters b.npz --output t.onnx");
  EXPECT_NE(Weights("b.npz").at("b1"), Weights("a.npz").at("b1"));
  EXPECT_THAT(Scores("m.onnx", "b.npz"), AreClose(Scores("t.onnx")));
  const onnx::file::Model tuned = File("t.onnx");
  EXPECT_EQ(
      tuned.graph().output(0).type().tensor_type().shape().dim(1).dim_value(),
      5);
}

TEST_F(FineTuning, AReshapeToTheOldClassesIsRefused) {
  node_->set_output(0, "scores");
  List("shape", {-1, 2});
  Node("Reshape", {"scores", "shape"}, "y");
  Save();
  EXPECT_THAT(Tune("m.onnx", "--classes 4", 1),
              HasSubstr("is written for 2 classes"));
}

TEST_F(FineTuning, AdaptersReachLayersInBranchesAndBeforeRounding) {
  Start(2);
  Floats("w1", {32, 32}, Drawn(1024, 1));
  Floats("w2", {32, 2}, Drawn(64, 2));
  Floats("step", {}, {0.02});
  Initializer("zero", {}, 3).add_int32_data(0);
  Node("MatMul", {"x", "w1"}, "h");
  Node("QuantizeLinear", {"h", "step", "zero"}, "bytes");
  Node("DequantizeLinear", {"bytes", "step", "zero"}, "rounded");
  Node("ReduceMax", {"x"}, "most");
  Node("Greater", {"most", "step"}, "holds");
  Node("If", {"holds"}, "y");
  Subgraph("then_branch", {}, {"a"},
           [&] { Node("MatMul", {"rounded", "w2"}, "a"); });
  Subgraph("else_branch", {}, {"b"}, [&] { Node("MatMul", {"x", "w2"}, "b"); });
  Save();
  Tune("m.onnx", "--lora 2 --adapters a.npz --output t.onnx");
  for (const char* name : {"w1", "w2"})
    EXPECT_NE(Weights("t.onnx").at(name), Weights("m.onnx").at(name)) << name;
  const std::vector<float> y = Scores("m.onnx", "a.npz");
  for (int i = 0; i < 16; ++i)
    EXPECT_EQ(y[2 * i + 1] > y[2 * i], x_.data<float>()[32 * i] > 0);
}

TEST_F(FineTuning, WeightsGoBackInTheirOwnTypeAndPlace) {
  Start(2);
  onnx::file::Tensor& half = Initializer("w", {32, 2}, 10);
  half.set_raw_data(std::string(128, 0));
  Node("Constant", {}, "b");
  onnx::file::Tensor& bias = *Attribute("value", 4).mutable_t();
  bias.set_data_type(1);
  bias.add_dims(2);
  bias.mutable_float_data()->Assign(x_.data<float>(), x_.data<float>() + 2);
  CastTo("w", "wide", 1);
  Node("Gemm", {"x", "wide", "b"}, "y");
  Save("half.onnx");
  Tune("half.onnx", "--output t.onnx");
  EXPECT_EQ(Operators("t.onnx"), Operators("half.onnx"));
  const auto before = Weights("half.onnx"), after = Weights("t.onnx");
  EXPECT_EQ(after.at("w").dtype(), DType::kFloat16);
  EXPECT_NE(after.at("w"), before.at("w"));
  EXPECT_NE(after.at("b"), before.at("b"));
}

TEST_F(FineTuning, ADecodersCacheIsEmptyUnlessItIsGiven) {
  Start(2);
  onnx::file::ValueInfo& past = *graph().add_input() = graph().input(0);
  past.set_name("past_key_values.0.key");
  past.mutable_type()
      ->mutable_tensor_type()
      ->mutable_shape()
      ->add_dim()
      ->set_dim_value(32);
  Floats("w", {32, 2}, Drawn(64, 1));
  List("axis", {1});
  Node("Unsqueeze", {"x", "axis"}, "key");
  Node("Concat", {past.name(), "key"}, "keys");
  Set("axis", 1);
  Node("ReduceSum", {"keys", "axis"}, "sum");
  Set("keepdims", 0);
  Node("MatMul", {"sum", "w"}, "y");
  Save("decoder.onnx");
  Tune("decoder.onnx", "--batch 5 --output made.npz");
  NamedTensors data = ReadTensors(folder_ / "d.npz");
  data.emplace_back(past.name(), Tensor(DType::kFloat32, {16, 0, 32}));
  WriteTensors(folder_ / "d.npz", data);
  Tune("decoder.onnx", "--batch 5 --output given.npz --checkpoint c.npz");
  EXPECT_EQ(Weights("made.npz"), Weights("given.npz"));
}

TEST_F(FineTuning, AnotherModelsFileIsRefused) {
  Workspace workspace;
  const NetDef net = LoadModel(workspace, folder_ / "m.onnx");
  Linear();
  EXPECT_THAT(ErrorOf([&] {
                SaveTunedOnnx(workspace, net, Save("other.onnx"),
                              folder_ / "t.onnx");
              }),
              HasSubstr("does not come from this file"));
}

TEST_F(FineTuning, ALargeModelsWeightsGoToAFileBesideIt) {
  const std::vector<float> wanted = Scores("m.onnx"), w = Drawn(1024, 1);
  onnx::file::Tensor& first = *graph().mutable_initializer(0);
  first.clear_float_data();
  onnx::WriteModel(folder_ / "large.onnx", model_,
                   {{&first, {reinterpret_cast<const char*>(w.data()), 4096}}},
                   1000);
  EXPECT_EQ(std::filesystem::file_size(folder_ / "large.onnx.data"), 4096);
  EXPECT_EQ(Scores("large.onnx"), wanted);
  Tune("large.onnx", "--output t.onnx");
  Tune("m.onnx", "--output u.onnx");
  std::filesystem::remove(folder_ / "large.onnx.data");
  EXPECT_EQ(Scores("t.onnx"), Scores("u.onnx"));
}

TEST(Lora, AdaptsFlatteningLayersBeforeTheirActivationButNoTiedTable) {
  Workspace workspace;
  workspace.FeedParameter("table", Tensor::Of<float>({4, 3}, Drawn(12, 1)));
  workspace.FeedParameter("w", Tensor::Of<float>({3, 6}, Drawn(18, 2)));
  workspace.FeedParameter("b", Tensor::Of<float>({3}, Drawn(3, 3)));
  workspace.Feed("ids", Tensor::Of<int64_t>({2, 2}, {0, 1, 3, 2}));
  const NetDef net = AddLora(
      workspace,
      MakeNet(
          {MakeOperator("Gather", {"table", "ids"}, {"h"}),
           MakeOperator("FC", {"h", "w", "b"}, {"h"}, {{"activation", "tanh"}}),
           MakeOperator("MatMul", {"h", "table"}, {"y"}, {{"trans_b", 1}})},
          {"y"}),
      {.rank = 2});
  EXPECT_FALSE(workspace.Has("table.lora_A"));
  workspace.FeedParameter("w.lora_B", Tensor::Of<float>({2, 3}, Drawn(6, 4)));
  workspace.Run(net);
  const std::vector<float> adapted = workspace.Fetch("y").ToVector<float>();
  workspace.Run(MergeLora(workspace, net));
  EXPECT_FALSE(workspace.Has("w.lora_A"));
  EXPECT_THAT(workspace.Fetch("y").ToVector<float>(),
              testing::Pointwise(testing::FloatNear(1e-6F), adapted));
}

}  // namespace
}  // namespace doppio
