#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/onnx/model_file.h"
#include "doppio/workspace/transform/convert.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Tensor Noise(const Shape& shape) {
  Tensor x(DType::kFloat32, shape);
  const Random random(shape.size());
  for (int64_t i = 0; i < x.size(); ++i) x.data<float>()[i] = random.Normal(i);
  return x;
}

// Such as "x:1:x_0,4", with ONNX's number for the type.
std::vector<std::string> Ports(const auto& ports) {
  std::vector<std::string> texts;
  for (const onnx::file::ValueInfo& port : ports) {
    const auto& type = port.type().tensor_type();
    std::string text = fmt::format("{}:{}", port.name(), type.elem_type());
    for (char separator = ':'; const auto& dim : type.shape().dim()) {
      text += std::exchange(separator, ',');
      text += dim.has_dim_value() ? std::to_string(dim.dim_value())
                                  : dim.dim_param();
    }
    texts.push_back(text);
  }
  return texts;
}

class Export : public testing::Test {
 protected:
  void Write(const NetDef& net, const ExportOptions& options) {
    net_ = net;
    bytes_ = ExportOnnxBytes(workspace_, net_, options);
    onnx::ParseModel(bytes_, model_);
  }
  void Write(const char* text, const ExportOptions& options) {
    Write(ParseNet(text), options);
  }

  // Runs the net, and the model as Doppio imports it.
  void ExpectSame(const NamedTensors& inputs) {
    Workspace original(&workspace_), imported;
    const NetDef net = LoadModelFromBytes(imported, bytes_);
    for (const auto& [name, x] : inputs) {
      original.Feed(name, x);
      imported.Feed(name, x);
    }
    original.Run(net_, {.threads = 1});
    imported.Run(net, {.threads = 1});
    for (const std::string& name : net.external_output()) {
      const Tensor got = imported.Fetch(name), wanted = original.Fetch(name);
      ASSERT_EQ(got.type().ToString(), wanted.type().ToString()) << name;
      EXPECT_THAT(
          got.Cast(DType::kFloat64).ToVector<double>(),
          testing::Pointwise(testing::NanSensitiveDoubleNear(1e-5),
                             wanted.Cast(DType::kFloat64).ToVector<double>()))
          << name;
    }
  }

  Workspace workspace_;
  NetDef net_;
  std::string bytes_;
  onnx::file::Model model_;
};

TEST_F(Export, KeepsTheBatchOpenAndDropsTheLoss) {
  workspace_.FeedParameter("w", Noise({3, 8}));
  workspace_.FeedParameter("b", Noise({3}));
  Write(R"(op { type: "Dropout" input: "x" output: "d" }
           op { type: "FC" input: ["d", "w", "b"] output: "h" }
           op { type: "Relu" input: "h" output: "h" }
           op { type: "Print" input: "h" }
           op { type: "SoftmaxWithLoss" input: ["h", "labels"]
                output: ["p", "loss"] })",
        {.outputs = {"h", "p"},
         .inputs = {{"x", {}, {-1, 2, 4}}, {"labels", DType::kInt32, {-1}}},
         .metadata = {{"classes", "a,b,c"}}});
  EXPECT_THAT(Ports(model_.graph().input()), ElementsAre("x:1:x_0,2,4"));
  EXPECT_THAT(Ports(model_.graph().output()),
              ElementsAre("h:1:x_0,3", "p:1:x_0,3"));
  EXPECT_EQ(model_.metadata_props(0).value(), "a,b,c");
  EXPECT_EQ(model_.graph().initializer(0).name(), "w");
  net_ = ParseNet(R"(op { type: "FC" input: ["x", "w", "b"] output: "h" }
                     op { type: "Relu" input: "h" output: "h" }
                     op { type: "Softmax" input: "h" output: "p" })");
  for (const int64_t batch : {1, 5}) ExpectSame({{"x", Noise({batch, 2, 4})}});
}

TEST_F(Export, LegacyPaddingFollowsOpenImages) {
  workspace_.FeedParameter("w", Noise({2, 2, 2, 3}));
  Write(R"(op { type: "Conv" input: ["x", "w"] output: "same"
                arg { name: "legacy_pad" i: 2 } arg { name: "stride" i: 4 }
                arg { name: "order" s: "NHWC" } }
           op { type: "AveragePool" input: "x" output: "caffe"
                arg { name: "legacy_pad" i: 3 } arg { name: "pad" i: 1 }
                arg { name: "kernel" i: 3 } arg { name: "stride" i: 3 }
                arg { name: "order" s: "NHWC" } })",
        {.outputs = {"same", "caffe"}, .inputs = {{"x", {}, {-1, -1, -1, 3}}}});
  for (int64_t n = 4; n < 9; ++n) ExpectSame({{"x", Noise({2, n, n + 1, 3})}});
}

TEST_F(Export, InfersThatIndicesAreIntegers) {
  workspace_.FeedParameter("table", Noise({5, 3}));
  Write(R"(op { type: "FlattenToVec" input: "ids" output: "flat" }
           op { type: "Gather" input: ["table", "flat"] output: "rows" })",
        {.inputs = {ParseExportInput("ids=?x2")}});
  EXPECT_THAT(Ports(model_.graph().input()), ElementsAre("ids:7:ids_0,2"));
  ExpectSame({{"ids", Tensor::Of<int64_t>({2, 2}, {4, 0, 1, 1})}});
}

TEST_F(Export, HasEveryFunctionOfFormula) {
  const Tensor a =
      Tensor::Of<float>({8, 1}, {-2, -0.5, 0, 1e-9, 0.25, 1, 3, 9});
  const Tensor b = Tensor::Of<float>({4}, {-3, -1, 0, 2});
  const auto expect = [&](const std::string& formula, DType dtype) {
    SCOPED_TRACE(formula);
    Write(MakeNet({MakeOperator("Formula", {"a", "b"}, {"y"},
                                {{"formula", "a, b -> " + formula}})}),
          {.inputs = {{"a", dtype, {-1, 1}}, {"b", dtype, {-1}}}});
    ExpectSame({{"a", a.Cast(dtype)}, {"b", b.Cast(dtype)}});
  };
  for (const std::string name :
       {"abs",     "sign", "relu",  "floor", "ceil",  "round", "sqrt",
        "cbrt",    "exp",  "expm1", "log",   "log1p", "sin",   "cos",
        "tan",     "asin", "acos",  "atan",  "sinh",  "cosh",  "tanh",
        "sigmoid", "erf",  "conj",  "flush", "cabs"})
    expect(fmt::format("tanh({}(a))", name), DType::kFloat32);
  for (const std::string name : {"min", "max", "pow", "atan2", "fmod"})
    expect(fmt::format("tanh({}(a, b))", name), DType::kFloat32);
  for (const std::string name : {"bitand", "bitor", "bitxor", "shl", "shr"})
    expect(fmt::format("bitnot({}(a, b))", name), DType::kInt32);
  expect("a > b || !b && a != 1 ? a / 2 : fmod(-a, 4) + (a >= b)",
         DType::kInt64);
}

TEST_F(Export, ALoopMayGrowWhatItCarries) {
  Write(R"(op { type: "While" input: ["", "x"] output: ["", "y"]
    arg { name: "num_carried" i: 2 }
    arg { name: "body" n {
      external_input: ["go", "v"] external_output: ["more", "longer"]
      op { type: "Concat" input: ["v", "v"] output: "longer"
           arg { name: "axis" i: 0 } }
      op { type: "Size" input: "longer" output: "n" }
      op { type: "LT" input: ["n", "limit"] output: "more" } } } })",
        {.outputs = {"y"},
         .inputs = {{"x", {}, {2}}, {"limit", DType::kInt64, {}}}});
  EXPECT_THAT(Ports(model_.graph().output()), ElementsAre("y:1:"));
  for (const int64_t limit : {1, 20})
    ExpectSame({{"x", Noise({2})}, {"limit", Tensor::Scalar(limit)}});
}

TEST_F(Export, TakesCaffe2sLoopsAndBranches) {
  Write(R"(op { type: "Relu" input: "x" output: "y" }
    op { type: "If" input: "c" arg { name: "then_net" n {
      op { type: "Add" input: ["y", "x"] output: "unread" }
      op { type: "Mul" input: ["unread", "x"] output: "y" } } } }
    op { type: "ConstantFill" output: "i" arg { name: "value" i: 0 } }
    op { type: "ConstantFill" output: "go" arg { name: "dtype" s: "bool" } }
    op { type: "While" input: "go"
      arg { name: "cond_net" n { op { type: "LT" input: ["i", "n"] output: "go" } } }
      arg { name: "loop_net" n { op { type: "Iter" input: "i" output: "i" }
                                 op { type: "Sin" input: "y" output: "y" } } } })",
        {.outputs = {"y"},
         .inputs = {{"x", {}, {-1}}, {"c"}, {"n", DType::kInt64}}});
  for (const int64_t n : {0, 3}) {
    ExpectSame({{"x", Noise({4})},
                {"c", Tensor::Scalar(n > 0)},
                {"n", Tensor::Scalar(n)}});
  }
}

TEST_F(Export, DividesByTheLeastInteger) {
  Write(MakeNet({MakeOperator("Mod", {"x"}, {"y"}, {{"divisor", INT64_MIN}})}),
        {.inputs = {{"x", {}, {-1}}}});
  ExpectSame({{"x", Tensor::Of<int64_t>({3}, {INT64_MIN, -5, 7})}});
}

TEST_F(Export, AnInputIsAsPreciseAsTheWeights) {
  workspace_.FeedParameter("w", Noise({2, 3}).Cast(DType::kFloat64));
  Write(R"(op { type: "Dense" input: ["x", "w"] output: "y" })",
        {.inputs = {{"x", {}, {-1, 2}}}});
  ExpectSame({{"x", Noise({4, 2}).Cast(DType::kFloat64)}});
}

TEST_F(Export, ARecurrentModelTakesAnyLength) {
  layers::Model model(/*seed=*/1);
  const layers::Symbol x = model.Input("x", {4, 6, 2});
  model.Output("y", layers::Dense(1)(layers::GRU(3, {.layers = 2})(x)));
  for (const std::string& name : model.workspace().Names())
    workspace_.FeedParameter(name, model.workspace().Fetch(name));
  Write(model.InferenceNet({"y"}), {.inputs = {{"x", {}, {-1, -1, 2}}}});
  EXPECT_THAT(Ports(model_.graph().output()), ElementsAre("y:1:x_0,x_1,1"));
  ExpectSame({{"x", Noise({1, 9, 2})}});
}

TEST_F(Export, StateMustBeAnInputAndAnOutput) {
  const char* const net =
      R"(op { type: "Add" input: ["sum", "x"] output: "sum" })";
  workspace_.FeedParameter("sum", Noise({2}));
  EXPECT_THAT([&] { Write(net, {.inputs = {{"x", {}, {2}}}}); },
              ThrowsMessage<Error>(HasSubstr("updates \"sum\"")));
  Write(net, {.inputs = {{"x", {}, {2}}, {"sum", {}, {2}}}});
  EXPECT_THAT(Ports(model_.graph().output()), ElementsAre("sum_out:1:2"));
}

TEST_F(Export, ListsAllThatOnnxLacksAndLeavesTheFile) {
  const NetDef net = ParseNet(R"(
    op { type: "Cholesky" input: "a" output: "l" }
    op { type: "Relu" input: "l" output: "r" }
    op { type: "SVD" input: "r" output: ["u", "s"] }
    op { type: "QR" input: "a" output: ["q", "unused"] })");
  const TemporaryFolder folder;
  folder.Put("model.onnx", "old");
  EXPECT_THAT(
      [&] {
        ExportOnnx(workspace_, net, folder / "model.onnx",
                   {.outputs = {"s"}, .inputs = {{"a", {}, {3, 3}}}});
      },
      ThrowsMessage<Error>(AllOf(HasSubstr("op 0 Cholesky"),
                                 HasSubstr("op 2 SVD"), Not(HasSubstr("Relu")),
                                 Not(HasSubstr("QR")))));
  EXPECT_EQ(ReadFile(folder / "model.onnx", 100), "old");
}

TEST_F(Export, SuggestsNames) {
  const char* const net =
      R"(op { type: "Relu" input: "image" output: "scores" })";
  EXPECT_THAT([&] { Write(net, {.inputs = {{"images"}}}); },
              ThrowsMessage<Error>(HasSubstr("\"image\"")));
  EXPECT_THAT([&] { Write(net, {.outputs = {"score"}}); },
              ThrowsMessage<Error>(HasSubstr("\"scores\"")));
}

}  // namespace
}  // namespace doppio
