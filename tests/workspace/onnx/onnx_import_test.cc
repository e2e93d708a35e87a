#include <cmath>
#include <filesystem>
#include <numeric>
#include <random>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio {
namespace {

using Ints = std::vector<int64_t>;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(OnnxImport, ScalarsAreConstantsAndOtherFloatsWeights) {
  Linear();
  const NetAndWeights model = ParseOnnx(model_.SerializeAsString());
  EXPECT_THAT(model.net.external_input(), ElementsAre("x", "w", "b"));
  EXPECT_EQ(model.weights.size(), 2);
  EXPECT_EQ(model.net.op(0).type(), "FC");
  EXPECT_EQ(model.net.op(1).type(), "ConstantFill");
  EXPECT_EQ(Apply(model, Tensor::Of<float>({1, 2}, {5, 1})),
            Tensor::Of<float>({1, 1}, {14}));
}

TEST_F(OnnxImport, AnLpPoolHasNoGradientInAWindowOfZeros) {
  for (const int p : {1, 2, 3}) {
    Start(3);
    Node("LpPool", {"x"}, "y");
    Set("p", p);
    SetList("kernel_shape", {2});
    SetList("strides", {2});
    Workspace workspace;
    workspace.Feed("x", Tensor::Of<float>({1, 1, 4}, {0, 0, -2, 0}));
    workspace.Run(WithBackwardPass(ReadOnnx(Save()).net, {{"y"}}, {{"x"}}));
    EXPECT_THAT(workspace.Fetch("x_grad").ToVector<float>(),
                ElementsAre(0, 0, testing::FloatNear(-1, 1e-6), 0));
  }
}

TEST_F(OnnxImport, ComputedShapesFollowTheInput) {
  Start(3);
  List("rest", {-1});
  Node("Shape", {"x"}, "batch");
  Set("end", 1);
  Node("Concat", {"batch", "rest"}, "shape");
  Set("axis", 0);
  Node("Reshape", {"x", "shape"}, "rows");
  Node("Softmax", {"rows"}, "y");
  EXPECT_EQ(Apply({1, 2, 2}, {3, 3, 3, 3}),
            Tensor::Of<float>({1, 4}, {0.25, 0.25, 0.25, 0.25}));
  EXPECT_EQ(Apply({2, 1, 2}, {3, 3, 3, 3}),
            Tensor::Of<float>({2, 2}, {0.5, 0.5, 0.5, 0.5}));
}

TEST_F(OnnxImport, SlicesClampAndGoBackwards) {
  const auto slice = [&](int64_t start, int64_t end, int64_t step) {
    Start(1);
    List("start", {start});
    List("end", {end});
    List("step", {step});
    Node("Slice", {"x", "start", "end", "", "step"}, "y");
    return Apply({5}, {0, 1, 2, 3, 4}).ToVector<float>();
  };
  EXPECT_THAT(slice(-1, INT64_MIN, -2), ElementsAre(4, 2, 0));
  EXPECT_THAT(slice(-9, -3, 1), ElementsAre(0, 1));
  EXPECT_THAT(slice(3, INT64_MAX, 1), ElementsAre(3, 4));
  EXPECT_THAT(slice(4, 2, 1), ElementsAre());
}

TEST_F(OnnxImport, AveragesCountGivenPadsButNotThoseThatRoundUp) {
  Start(3);
  Node("AveragePool", {"x"}, "y");
  SetList("kernel_shape", {3});
  SetList("strides", {2});
  SetList("pads", {1, 1});
  Set("ceil_mode", 1);
  Set("count_include_pad", 1);
  EXPECT_THAT(Apply({1, 1, 4}, {3, 6, 9, 12}).ToVector<float>(),
              testing::Pointwise(testing::FloatEq(), {3, 9, 6}));
}

TEST_F(OnnxImport, CausalAttentionWithTwoHeadsForOneKey) {
  Start(3, 23);
  Floats("k", {1, 2, 1}, {0, std::log(3.0f)});
  Floats("v", {1, 2, 1}, {8, 16});
  Node("Attention", {"x", "k", "v"}, "y");
  Set("q_num_heads", 2);
  Set("kv_num_heads", 1);
  Set("is_causal", 1);
  // At the second position the heads weigh the values 1 : 3 and 3 : 1.
  EXPECT_THAT(Apply({1, 2, 2}, {5, 7, 1, -1}).ToVector<float>(),
              testing::Pointwise(testing::FloatEq(), {8, 8, 14, 10}));
  // A cap that makes all scores alike does not uncover the second key.
  Attribute("softcap", 1).set_f(1e-9);
  EXPECT_THAT(Apply({1, 2, 2}, {5, 7, 1, -1}).ToVector<float>(),
              testing::Pointwise(testing::FloatEq(), {8, 8, 12, 12}));
}

TEST_F(OnnxImport, AQueryWithNoKeysGivesZeros) {
  const Tensor q = Tensor::Of<float>({1, 1, 2, 1}, {5, 0});
  for (const bool causal : {false, true}) {
    for (const bool boolean : {false, true}) {
      Start(4, 23);
      Floats("k", {1, 1, 2, 1}, {0, 1});
      Floats("v", {1, 1, 2, 1}, {8, 16});
      if (boolean) {
        auto& mask = Initializer("mask", {2, 2}, 9);
        for (const bool seen : {false, causal, true, true})
          mask.add_int32_data(seen);
      } else {
        Floats("mask", {2, 2}, {-INFINITY, causal ? 0 : -INFINITY, 0, 0});
      }
      Node("Attention", {"x", "k", "v", "mask"}, "y");
      Set("is_causal", causal);
      EXPECT_THAT(Apply(ReadOnnx(Save()), q).ToVector<float>(),
                  ElementsAre(0, 12));
      EXPECT_THAT(GradientBy("x", q), ElementsAre(0, 2));
      EXPECT_THAT(GradientBy("k", q), ElementsAre(0, 0));
      EXPECT_THAT(GradientBy("v", q), ElementsAre(0.5, 0.5));
    }
  }
}

TEST_F(OnnxImport, SoDoesAttentionAsPyTorchSpellsItOut) {
  Start(2);
  Floats("zero", {}, {0});
  Floats("v", {2, 1}, {8, 16});
  Node("Softmax", {"x"}, "p");
  Node("IsNaN", {"p"}, "empty");
  Node("Where", {"empty", "zero", "p"}, "weights");
  Node("MatMul", {"weights", "v"}, "y");
  const Tensor x = Tensor::Of<float>({2, 2}, {-INFINITY, -INFINITY, 3, 3});
  EXPECT_THAT(Apply(ReadOnnx(Save()), x).ToVector<float>(), ElementsAre(0, 12));
  EXPECT_THAT(GradientBy("x", x), ElementsAre(0, 0, -2, 2));
}

TEST_F(OnnxImport, EqualElementsHaveAFiniteGradientWhenNormalised) {
  Start(1);
  Node("MeanVarianceNormalization", {"x"}, "y");
  SetList("axes", {0});
  const Tensor x = Tensor::Of({768}, std::vector<float>(768, 0.7));
  EXPECT_THAT(Apply(ReadOnnx(Save()), x).ToVector<float>(), testing::Each(0));
  // The sum of y is always 0, and each element's own slope is 1e9.
  EXPECT_THAT(GradientBy("x", x), testing::Each(testing::FloatNear(0, 1e4)));
}

TEST_F(OnnxImport, NegativePadsCut) {
  const auto pad = [&](const char* mode, int64_t before, int64_t after) {
    Start(1);
    List("pads", {before, after});
    Node("Pad", {"x", "pads"}, "y");
    SetText("mode", mode);
    return Apply({4}, {1, 2, 3, 4}).ToVector<float>();
  };
  EXPECT_THAT(pad("wrap", -2, 3), ElementsAre(3, 4, 3, 4, 3));
  EXPECT_THAT(pad("wrap", 2, -1), ElementsAre(2, 3, 1, 2, 3));
  EXPECT_THAT(pad("wrap", -1, -1), ElementsAre(2, 3));
  EXPECT_THROW(pad("wrap", -4, 1), Error);
  EXPECT_THAT(pad("reflect", -2, 2), ElementsAre(3, 4, 3, 2));
  EXPECT_THAT(pad("edge", 2, -2), ElementsAre(1, 1, 1, 2));
  EXPECT_THAT(pad("constant", -2, 1), ElementsAre(3, 4, 0));
}

TEST_F(OnnxImport, PowersOfIntegersAndToIntegersAreExact) {
  const Tensor x = Tensor::Of<float>({2}, {39, 0.5});
  Start(1);
  List("three", {3});
  Node("Pow", {"three", "x"}, "y");
  EXPECT_THAT(Apply(ReadOnnx(Save()), x).ToVector<int64_t>(),
              ElementsAre(4052555153018976267, 1));
  Start(1);
  List("bases", {3000000001, -123456789});
  List("two", {2});
  Node("Pow", {"bases", "two"}, "y");
  EXPECT_THAT(Apply(ReadOnnx(Save()), x).ToVector<int64_t>(),
              ElementsAre(9000000006000000001, 15241578750190521));
  Start(1);
  List("large", {16777217, 16777218});
  Node("Pow", {"x", "large"}, "y");
  EXPECT_THAT(Apply({2}, {-1, -1}).ToVector<float>(), ElementsAre(-1, 1));
}

TEST_F(OnnxImport, RangesAreAsLongAsInOnnxRuntime) {
  const auto range = [&](float start, float stop) {
    Start(1);
    Floats("start", {}, {start});
    Floats("step", {}, {0.1});
    List("axes", {0});
    Node("Squeeze", {"x", "axes"}, "stop");
    Node("Range", {"start", "stop", "step"}, "y");
    return Apply({1}, {stop}).ToVector<float>();
  };
  EXPECT_EQ(range(0.1, 1.1).size(), 10);
  EXPECT_THAT(range(0, 0.3),
              testing::Pointwise(testing::FloatEq(), {0.0F, 0.1F, 0.2F, 0.3F}));
}

TEST_F(OnnxImport, NearestPixelsAtScalesThatFloat32Rounds) {
  const auto resize = [&](float scale, const char* rounding) {
    Start(1);
    Floats("scales", {1}, {scale});
    Node("Resize", {"x", "", "scales"}, "y");
    SetText("coordinate_transformation_mode", "asymmetric");
    SetText("nearest_mode", rounding);
    std::vector<float> x(20);
    std::iota(x.begin(), x.end(), 0);
    return Apply({20}, x).ToVector<float>();
  };
  EXPECT_THAT(resize(0.2, "floor"), ElementsAre(0, 5, 10, 15));
  EXPECT_EQ(resize(0.7, "ceil")[7], 10);
}

TEST_F(OnnxImport, NearestPixelsAboutTheCentre) {
  Start(1);
  Floats("scales", {1}, {5.0f / 3});
  Node("Resize", {"x", "", "scales"}, "y");
  SetText("coordinate_transformation_mode", "half_pixel_symmetric");
  SetText("nearest_mode", "round_prefer_ceil");
  std::vector<float> x(17);
  std::iota(x.begin(), x.end(), 0);
  EXPECT_EQ(Apply({17}, x).ToVector<float>(),
            std::vector<float>({0,  0,  1,  2,  2,  3,  3,  4,  5,  5,
                                6,  6,  7,  8,  8,  9,  10, 10, 11, 11,
                                12, 13, 13, 14, 14, 15, 16, 16}));
}

TEST_F(OnnxImport, ADropoutThatStatesTrainingDrops) {
  Start(1);
  Floats("ratio", {}, {0.5});
  Initializer("training", {}, 9).add_int32_data(1);
  Node("Dropout", {"x", "ratio", "training"}, "y");
  folder_.Put("model.onnx", model_.SerializeAsString());
  WriteTensor(folder_ / "x.npy", Tensor::Of({100}, std::vector<float>(100, 1)));
  Doppio("run model.onnx --input x.npy --output y.npy");
  EXPECT_THAT(ReadTensor(folder_ / "y.npy").ToVector<float>(),
              AllOf(testing::Contains(0), testing::Contains(2)));
}

TEST_F(OnnxImport, TheLastOfRepeatedIndicesIsScattered) {
  const Tensor x = Tensor::Of<float>({3}, {7, 8, 9});
  for (const bool tuples : {false, true}) {
    Start(1);
    auto& indices = Initializer("i", tuples ? Ints{3, 1} : Ints{3}, 7);
    for (const int index : {2, 0, -1}) indices.add_int64_data(index);
    Floats("updates", {3}, {NAN, 2, 4});
    Node(tuples ? "ScatterND" : "ScatterElements", {"x", "i", "updates"}, "y");
    EXPECT_THAT(Apply(ReadOnnx(Save()), x).ToVector<float>(),
                ElementsAre(2, 8, 4));
    EXPECT_THAT(GradientBy("x", x), ElementsAre(0, 1, 0));
    EXPECT_THAT(GradientBy("updates", x), ElementsAre(0, 1, 1));
  }
}

TEST_F(OnnxImport, RotaryEmbeddingTurnsTheFirstPairs) {
  const auto turn = [&](int interleaved) {
    Start(4, 23);
    Floats("cos", {1, 1, 2}, {0, -1});
    Floats("sin", {1, 1, 2}, {1, 0});
    Node("RotaryEmbedding", {"x", "cos", "sin"}, "y");
    Set("rotary_embedding_dim", 4);
    Set("interleaved", interleaved);
    return Apply({1, 1, 1, 5}, {1, 2, 3, 4, 5}).ToVector<float>();
  };
  EXPECT_THAT(turn(0), ElementsAre(-3, -2, 1, -4, 5));
  EXPECT_THAT(turn(1), ElementsAre(-2, 1, -3, -4, 5));
}

TEST_F(OnnxImport, PoolsNorms) {
  Start(3);
  Node("LpPool", {"x"}, "y");
  SetList("kernel_shape", {2});
  SetList("dilations", {2});
  SetList("pads", {1, 0});
  EXPECT_THAT(Apply({1, 1, 4}, {3, -5, -4, 12}).ToVector<float>(),
              testing::Pointwise(testing::FloatEq(), {5, 5, 13}));
  Start(3);
  Node("GlobalLpPool", {"x"}, "y");
  Set("p", 1);
  EXPECT_EQ(Apply({1, 2, 2}, {3, -5, -4, 12}),
            Tensor::Of<float>({1, 2, 1}, {8, 16}));
}

TEST_F(OnnxImport, ListsAllThatIsUnsupported) {
  Start(2);
  Node("SequenceMap", {"x"}, "a");
  Node("Relu", {"a"}, "b");
  node_->set_domain("com.example");
  Node("Relu", {"x"}, "c");
  Set("leak", 1);
  Node("Einsum", {"x"}, "y");
  SetText("equation", "ij->k");
  EXPECT_THAT(Refusal(),
              AllOf(HasSubstr("not supported: SequenceMap, com.example.Relu"),
                    HasSubstr("node 2 Relu: the attribute \"leak\""),
                    HasSubstr("node 3 Einsum")));
  Start(1, 99);
  EXPECT_THAT(Refusal(), HasSubstr("opset is 99"));
}

TEST_F(OnnxImport, ChecksClaimedSizes) {
  Start(1);
  Initializer("a", {int64_t{1} << 40}).set_raw_data("1234");
  Floats("b", {3}, {1});
  Node("Add", {"x", "a"}, "y");
  EXPECT_THAT(Refusal(),
              AllOf(HasSubstr("but it holds 4"), HasSubstr("holds 1 values")));
}

TEST_F(OnnxImport, ExternalDataStaysInTheFolderAndTheFile) {
  std::filesystem::create_directory(folder_ / "model");
  const std::vector<float> values = {1, 2, 3};
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               12);
  folder_.Put("model/data", bytes);
  std::filesystem::create_symlink(folder_.Put("outside", bytes),
                                  folder_ / "model/link");
  const auto refusal = [&](const std::string& location, const char* offset) {
    Start(1);
    External("w", 2, location, offset);
    Node("Add", {"x", "w"}, "y");
    return Refusal("model/m.onnx");
  };
  for (const std::string& location :
       {std::string("../outside"), folder_ / "outside", std::string("link")}) {
    EXPECT_THAT(refusal(location, "0"),
                HasSubstr("outside the model's folder"));
  }
  EXPECT_THAT(refusal("data", "8"), HasSubstr("claims 8 bytes from 8 on"));
  EXPECT_THAT(refusal("data", "-4"), HasSubstr("offset"));
  ASSERT_EQ(refusal("data", "4"), "no error");
  EXPECT_THAT(
      ReadOnnx(folder_ / "model/m.onnx").weights[0].second.ToVector<float>(),
      ElementsAre(2, 3));
  EXPECT_THAT(ErrorOf([&] { ParseOnnx(model_.SerializeAsString()); }),
              HasSubstr("from a file"));
  External("again", 2, "data", "0");
  EXPECT_THAT(Refusal("model/m.onnx"), HasSubstr("more than its 12 bytes"));
}

TEST_F(OnnxImport, DamagedFilesAreRefusedOrRead) {
  std::mt19937 random(1);
  int refused = 0, tried = 0;
  for (const auto& entry : std::filesystem::directory_iterator(
           "/usr/share/libonnx-testdata/data/node")) {
    const std::string sound = ReadFile(entry.path() / "model.onnx", 1 << 26);
    for (int i = 0; i < 10; ++i, ++tried) {
      std::string bytes = sound;
      bytes[random() % bytes.size()] = static_cast<char>(random() % 16);
      refused += ErrorOf([&] { ParseOnnx(bytes); }) != "no error";
    }
  }
  EXPECT_GT(refused, tried / 2);
  EXPECT_LT(refused, tried);
}

TEST_F(OnnxImport, IsConvertedAndFineTuned) {
  Linear();
  Save();
  // The targets are those of w = [2, 0] and b = 1.
  WriteTensors(folder_ / "data.safetensors",
               {{"x", Tensor::Of<float>({3, 2}, {1, 0, 0, 1, -1, -1})},
                {"t", Tensor::Of<float>({3, 1}, {6, 2, -2})}});
  EXPECT_THAT(Doppio("summary m.onnx --input data.safetensors"),
              HasSubstr("FC"));
  EXPECT_THAT(Doppio("convert m.onnx --output m.pbtxt", 1),
              HasSubstr("--output-params"));
  Doppio("convert m.onnx --output m.pbtxt --output-params w.npz");
  folder_.Put("loss.pbtxt", Read("m.pbtxt") + R"(
      external_input: "t"
      op { type: "SquaredL2Distance" input: ["y", "t"] output: "d" }
      op { type: "AveragedLoss" input: "d" output: "loss" })");
  Doppio(
      "train loss.pbtxt --params m.onnx --data data.safetensors --loss loss "
      "--batch 3 --optimizer sgd "
      "--lr 0.1 --momentum 0 --steps 200 --output tuned.safetensors");
  Doppio(
      "run m.onnx --params tuned.safetensors --input data.safetensors --output "
      "y.npy");
  EXPECT_THAT(ReadTensor(folder_ / "y.npy").ToVector<float>(),
              testing::Pointwise(testing::FloatNear(1e-4), {6, 2, -2}));
  EXPECT_THAT(Doppio("run m.onnx --params data.safetensors", 1),
              HasSubstr("data.safetensors: the model has no weight \"t\""));
}

}  // namespace
}  // namespace doppio
