#include "doppio/workspace/transform/quantize.h"

#include <cmath>
#include <filesystem>
#include <map>

#include "doppio/proto/net_file.h"
#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/transform/block_matrix.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor NormalMatrix(const Shape& shape, int64_t seed = 0) {
  return Draw({Normal(shape)}, DType::kFloat32, seed)[0];
}

TEST(QuantizeRows, PacksTheLowBitsFirstAndPadsWithZeroWeights) {
  const Tensor w = Tensor::Of<float>({3, 2}, {-16, 0, 2, 0, 14, 0});
  const auto four = transform::QuantizeRows({}, w, true, {4, 16, true}).value();
  EXPECT_THAT(four.scales.ToVector<float>(), ElementsAre(2, 0));
  EXPECT_EQ(four.numbers.shape(), (Shape{2, 8}));
  EXPECT_THAT(four.numbers.values<uint8_t>().first(3),
              ElementsAre(0x90, 0x8f, 0x88));
  EXPECT_EQ(four.error, 0);
  const auto eight =
      transform::QuantizeRows({}, Tensor::Of<float>({1, 3}, {64, -0.5, 31.5}),
                              false, {8, 16, false})
          .value();
  EXPECT_THAT(eight.scales.ToVector<float>(), ElementsAre(-0.5));
  EXPECT_THAT(eight.numbers.ToVector<uint8_t>(), ElementsAre(0, 129, 65));
}

TEST(QuantizeRows, IsAsAccurateAtAnyMagnitude) {
  for (const float factor : {1e-30F, 1.F, 1e37F}) {
    Tensor w = NormalMatrix({20, 100});
    for (float& x : w.values<float>()) x *= factor;
    for (const auto& [bits, most] : {std::pair{8, 0.005}, {4, 0.085}}) {
      const auto q =
          transform::QuantizeRows({.threads = 2}, w, false, {bits, 32, true});
      EXPECT_LT(std::sqrt(q.value().error / q.value().size), most) << factor;
    }
  }
}

class Quantize : public OnnxImport {
 protected:
  void Weight(const char* name, const Tensor& w) {
    Initializer(name, {w.shape().begin(), w.shape().end()},
                w.dtype() == DType::kFloat16 ? 10 : 1)
        .set_raw_data(w.raw(), w.bytes());
  }
  void Weight(const char* name, const Shape& shape) {
    Weight(name, NormalMatrix(shape, graph().initializer_size()));
  }
  void SetFloat(const char* name, float value) {
    Attribute(name, 1).set_f(value);
  }
  void TakeIds() {
    graph()
        .mutable_input(0)
        ->mutable_type()
        ->mutable_tensor_type()
        ->set_elem_type(7);
  }

  // Checks the report against what the two files give.
  Quantization Run(const Tensor& x, QuantizeOptions options = {}) {
    WriteTensor(folder_ / "x.npy", x);
    options.output = folder_ / "q.onnx";
    options.load.inputs = {{.path = folder_ / "x.npy"}};
    const Quantization report = QuantizeModel(Save(), options);
    const Tensor exact = Apply(ReadOnnx(Save()), x).Cast(DType::kFloat64),
                 rough =
                     Apply(ReadOnnx(options.output), x).Cast(DType::kFloat64);
    double size = 0, miss = 0;
    for (int64_t i = 0; i < exact.size(); ++i) {
      size += std::pow(exact.data<double>()[i], 2);
      miss += std::pow(exact.data<double>()[i] - rough.data<double>()[i], 2);
    }
    EXPECT_NEAR(report.outputs.at(0).error, std::sqrt(miss / size), 1e-5);
    EXPECT_GT(miss, 0);
    EXPECT_LT(std::sqrt(miss / size), options.bits == 8 ? 0.02 : 0.2);
    EXPECT_EQ(report.bytes.after, FileSize(options.output));
    EXPECT_TRUE(written_.ParseFromString(Read("q.onnx")));
    return report;
  }

  std::vector<std::string> Types() const {
    std::vector<std::string> types;
    for (const auto& node : written_.graph().node())
      types.push_back(node.op_type());
    return types;
  }

  onnx::file::Model written_;
};

TEST_F(Quantize, ProductsOfAnyLengthKeepAllElseInTheFile) {
  Start(3);
  Weight("w", {157, 128});
  Weight("v", {128, 33});
  Node("MatMul", {"x", "w"}, "h");
  node_->set_name("first");
  *node_->mutable_unknown_fields() =
      "\x32\x03"
      "doc";
  Node("MatMul", {"h", "v"}, "y");
  *model_.mutable_unknown_fields() = "\x32\x02me";  // doc_string
  for (const int bits : {8, 4}) {
    const Quantization report = Run(NormalMatrix({2, 3, 157}), {.bits = bits});
    EXPECT_EQ(report.products, 2);
    EXPECT_LT(report.bytes.after, report.bytes.before * bits / 24);
    EXPECT_THAT(Types(), ElementsAre("MatMulNBits", "MatMulNBits"));
    EXPECT_EQ(written_.graph().node(0).name(), "first");
    EXPECT_EQ(written_.graph().node(0).output(0), "h");
    EXPECT_THAT(written_.graph().node(0).unknown_fields(), HasSubstr("doc"));
    EXPECT_EQ(written_.unknown_fields(), "\x32\x02me");
    EXPECT_EQ(written_.opset_import(1).domain(), "com.microsoft");
  }
}

TEST_F(Quantize, ExactActivationsAreSparedTheirOwnRounding) {
  Start(2);
  Tensor w = NormalMatrix({64, 64}), x = NormalMatrix({1, 64}, 1);
  // An outlier that does not count, but coarsens its neighbours' steps.
  std::fill_n(w.data<float>(), 64, 0);
  x.data<float>()[0] = 6;
  Weight("w", w);
  Node("MatMul", {"x", "w"}, "y");
  EXPECT_LT(2 * Run(x, {.exact_activations = true}).outputs.at(0).error,
            Run(x).outputs.at(0).error);
}

TEST_F(Quantize, GemmKeepsItsFactorsTransposesAndBias) {
  Start(2);
  Weight("w", {48, 64});
  Weight("b", {48});
  Weight("v", {48, 20});
  Weight("c", {5, 1});
  Node("Gemm", {"x", "w", "b"}, "h");
  Set("transA", 1);
  Set("transB", 1);
  Node("Gemm", {"h", "v", "c"}, "y");
  SetFloat("alpha", 0.25);
  SetFloat("beta", -30);
  Run(NormalMatrix({64, 5}));
  EXPECT_THAT(Types(), ElementsAre("Transpose", "MatMulNBits", "MatMulNBits",
                                   "Mul", "Mul", "Add"));
}

TEST_F(Quantize, ATiedTableIsStoredOnceHoweverItIsSpelt) {
  const Tensor table = NormalMatrix({90, 64});
  Tensor turned(DType::kFloat32, {64, 90});
  for (int i = 0; i < table.size(); ++i)
    turned.data<float>()[i % 64 * 90 + i / 64] = table.data<float>()[i];
  for (const bool is_copied : {false, true}) {
    Start(1);
    TakeIds();
    Weight("table", table);
    if (is_copied) {
      Weight("head", turned);
    } else {
      Node("Identity", {"table"}, "same");
      Node("Transpose", {"same"}, "head");
    }
    Node("Gather", {"table", "x"}, "h");
    Node("MatMul", {"h", "head"}, "y");
    for (const int bits : {8, 4}) {
      const Quantization report =
          Run(Tensor::Of<int64_t>({3}, {0, -1, 17}), {.bits = bits});
      EXPECT_THAT(Types(), ElementsAre("Reshape", "GatherBlockQuantized",
                                       "MatMulNBits"));
      EXPECT_LT(report.bytes.after, table.bytes() / 3);
      EXPECT_EQ(report.outputs[0].same_argmax, 1);
    }
  }
}

TEST_F(Quantize, FindsWeightsInConstantsBranchesAndOtherFiles) {
  Start(2);
  const Tensor outer = NormalMatrix({64, 64});
  folder_.Put("data", {static_cast<const char*>(outer.raw()), 4 * 64 * 64});
  External("outer", 64, "data", "0");
  graph().mutable_initializer(0)->add_dims(64);
  Weight("constant", {64, 64});
  Node("Constant", {}, "constant");
  Attribute("value", 4)
      .set_allocated_t(graph().mutable_initializer()->ReleaseLast());
  Node("MatMul", {"x", "constant"}, "h");
  Node("ReduceMax", {"x"}, "most");
  Set("keepdims", 0);
  CastTo("most", "chosen", 9);
  Node("If", {"chosen"}, "y");
  for (const char* branch : {"then_branch", "else_branch"}) {
    Subgraph(branch, {}, {"z"}, [&] {
      Weight("inner", {64, 40});
      Node("MatMul", {"h", "outer"}, "g");
      Node("MatMul", {"g", "inner"}, "z");
    });
  }
  const Quantization report = Run(NormalMatrix({4, 64}));
  EXPECT_EQ(report.products, 5);
  EXPECT_EQ(report.bytes.before, FileSize(Save()) + outer.bytes());
  EXPECT_LT(report.bytes.after, report.bytes.before / 3);
}

TEST_F(Quantize, TakesFloat16AndOldFilesThatListWeightsAsInputs) {
  Start(2, 9);
  model_.set_ir_version(3);
  Weight("w", NormalMatrix({64, 40}).Cast(DType::kFloat16));
  graph().add_input()->set_name("w");
  CastTo("x", "half", 10);
  Node("MatMul", {"half", "w"}, "y");
  Run(NormalMatrix({4, 64}));
  ASSERT_EQ(written_.graph().input_size(), 3);
  EXPECT_EQ(written_.graph().input(2).name(), "w_scales");
  EXPECT_EQ(written_.graph().initializer(1).data_type(), 10);
}

TEST_F(Quantize, LeavesWhatItShouldNotRound) {
  Start(1);
  TakeIds();
  Tensor masks = NormalMatrix({40, 64});
  masks.data<float>()[2000] = -INFINITY;
  Weight("masks", masks);
  Weight("positions", {2, 64});
  Weight("shared", {64, 64});
  Weight("layer.kept", {64, 4});
  Weight("short", {4, 64});
  Weight("w", {64, 300});
  Node("Gather", {"masks", "x"}, "a");
  Node("Gather", {"positions", "x"}, "b");
  Node("Add", {"a", "b"}, "c");
  Node("Relu", {"shared"}, "other");
  std::string last = "c";
  for (const std::string w : {"shared", "other", "layer.kept", "short"}) {
    Node("MatMul", {last, w}, (w + "_y").c_str());
    last = w + "_y";
  }
  Node("MatMul", {last, "w"}, "y");
  const Quantization report =
      Run(Tensor::Of<int64_t>({2}, {0, 1}), {.keep = {"layer.*"}});
  EXPECT_EQ(report.products, 1);
  EXPECT_EQ(report.tables, 0);
}

TEST_F(Quantize, ANetsLayersTablesAndTransposes) {
  const std::string net = folder_.Put("net.pbtxt", R"(
    op { type: "Gather" input: ["table", "ids"] output: "h" }
    op { type: "Dense" input: ["h", "dense"] output: "h" arg { name: "activation" s: "relu" } }
    op { type: "BatchMatMul" input: ["h", "square"] output: "h" arg { name: "trans_b" i: 1 } }
    op { type: "FC" input: ["h", "fc", "b"] output: "h" name: "flat" }
    op { type: "Transpose" input: "table" output: "head" }
    op { type: "MatMul" input: ["h", "head"] output: "y" }
    external_input: ["ids", "table", "dense", "square", "fc", "b"])");
  WriteTensors(folder_ / "w.npz", {{"table", NormalMatrix({50, 64}, 1)},
                                   {"dense", NormalMatrix({64, 40}, 2)},
                                   {"square", NormalMatrix({40, 40}, 3)},
                                   {"fc", NormalMatrix({64, 3, 40}, 4)},
                                   {"b", NormalMatrix({1, 64}, 5)}});
  WriteTensor(folder_ / "ids.npy",
              Tensor::Of<int32_t>({2, 3}, {1, 2, 3, 49, 0, 7}));
  const LoadOptions files = {.weights = {{.path = folder_ / "w.npz"}},
                             .inputs = {{.path = folder_ / "ids.npy"}}};
  const auto result = [&] {
    Workspace workspace;
    workspace.Run(LoadModel(workspace, net, files));
    return workspace.Fetch("y").ToVector<float>();
  };
  const std::vector<float> exact = result();
  const Quantization report = QuantizeModel(
      net, {.output = net, .weights_output = folder_ / "w.npz", .load = files});
  EXPECT_EQ(report.products, 4);
  EXPECT_EQ(report.tables, 1);
  EXPECT_LT(report.outputs.at(0).error, 0.03);
  EXPECT_EQ(ReadTensors(folder_ / "w.npz").size(), 9);
  EXPECT_THAT(Read("net.pbtxt"), HasSubstr("\"flat\""));
  EXPECT_THAT(result(),
              testing::Pointwise(
                  testing::FloatNear(0.03F * std::ranges::max(exact)), exact));
}

TEST_F(Quantize, ANetWithFloat16WeightsKeepsItsTypes) {
  const std::string net = folder_.Put("net.pbtxt", R"(
    op { type: "Gather" input: ["w", "ids"] output: "rows" }
    op { type: "Dense" input: ["x", "w"] output: "y" }
    external_output: ["rows", "y"])");
  WriteTensors(folder_ / "w.npz",
               {{"w", NormalMatrix({64, 64}, 1).Cast(DType::kFloat16)}});
  WriteTensors(folder_ / "x.npz",
               {{"ids", Tensor::Of<int32_t>({2}, {1, 2})},
                {"x", NormalMatrix({3, 64}, 2).Cast(DType::kFloat64)}});
  const LoadOptions files = {.weights = {{.path = folder_ / "w.npz"}},
                             .inputs = {{.path = folder_ / "x.npz"}}};
  const Quantization report = QuantizeModel(
      net, {.output = net, .weights_output = folder_ / "w.npz", .load = files});
  EXPECT_EQ(report.products + report.tables, 2);
  Workspace workspace;
  workspace.Run(LoadModel(workspace, net, files));
  EXPECT_EQ(workspace.Get("rows").dtype(), DType::kFloat16);
  EXPECT_EQ(workspace.Get("y").dtype(), DType::kFloat64);
}

TEST_F(Quantize, ANetKeepsTheWeightsThatItWrites) {
  const std::string net = folder_.Put("net.pbtxt", R"(
    op { type: "Dense" input: ["x", "w"] output: "y" }
    op { type: "ConstantFill" input: "y" output: "w" })");
  WriteTensors(folder_ / "w.npz", {{"w", NormalMatrix({64, 64})}});
  EXPECT_THAT(
      Doppio("quantize net.pbtxt --params w.npz --fetch y --output q.pb "
             "--output-params q.npz",
             1),
      HasSubstr("nothing to quantize"));
}

TEST_F(Quantize, TheCommandReplacesItsInputOnlyIfAllGoesWell) {
  Start(2);
  Weight("w", {64, 64});
  Node("MatMul", {"x", "w"}, "y");
  Save();
  WriteTensor(folder_ / "x.npy", NormalMatrix({3, 64}));
  WriteTensor(folder_ / "wide.npy", NormalMatrix({3, 65}));
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"", "needs --output"},
           {"--output m.onnx --bits 5", "bits must be 8 or 4, got 5"},
           {"--output m.onnx --block-size 48", "got 48"},
           {"--output m.onnx --keep v", "no weight to keep is named \"v\""},
           {"--output m.onnx --keep w", "nothing to quantize"},
           {"--output m.onnx --input x=wide.npy", "65"},
           {"--output m.onnx --params w=x.npy", "no others can be given"},
           {"--output x.npy --input x.npy", "--input"},
           {"--output q.txt", "must be an .onnx"},
           {"--output q.pb", "--output-params"}}) {
    EXPECT_THAT(Doppio("quantize m.onnx " + flags, 1), HasSubstr(message));
    EXPECT_EQ(Read("m.onnx"), model_.SerializeAsString());
  }
  EXPECT_THAT(Doppio("quantize m.onnx --output q.pb --output-params q.npz"),
              HasSubstr("Give inputs"));
  Doppio("run q.pb --params q.npz --input x.npy");
  EXPECT_THAT(Doppio("quantize q.pb --params q.npz --output q.onnx", 1),
              HasSubstr("only an .onnx"));
  EXPECT_THAT(Doppio("quantize m.onnx --bits 4 --input x.npy --output m.onnx"),
              testing::ContainsRegex("1 product and 0 tables now have 4 bits"
                                     "(.|\n)*size(.|\n)*time(.|\n)*%   y"));
  EXPECT_LT(FileSize(folder_ / "m.onnx"), 64 * 64);
  Doppio("run m.onnx --input x.npy");
}

}  // namespace
}  // namespace doppio
