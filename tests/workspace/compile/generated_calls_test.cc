// What the generated functions promise to their callers.

#include <gmock/gmock.h>

#include <cmath>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/workspace/compile/built_net.h"
#include "doppio/workspace/check/check.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

TEST(GeneratedCalls, CarryStateFromZerosOrFromItsFirstValue) {
  const NetDef net = ParseNet(R"(
      op { type: "Add" input: ["a", "x"] output: "next_b" }
      op { type: "Copy" input: "b" output: "next_a" }
      op { type: "Mul" input: ["a", "b"] output: "y" })");
  Workspace workspace;
  workspace.Feed("b", Tensor::Of<float>({2}, {10, 20}));
  BuiltNet built(workspace, net,
                 {.inputs = {FloatPort("x", {2}), FloatPort("a", {2})},
                  .carry = {{"a", "next_a"}, {"b", "next_b"}}});
  const BuiltNet::Inputs inputs = {{"x", Tensor::Of<float>({2}, {1, 2})}};
  for (int round = 0; round < 2; ++round) {
    built.Run(inputs);
    EXPECT_THAT(built.Floats("y"), ElementsAre(0, 0));
    built.Run(inputs);
    EXPECT_THAT(built.Floats("y"), ElementsAre(10, 40));
    built.Run(inputs);
    EXPECT_THAT(built.Floats("y"), ElementsAre(11, 44));
    built.Reset();
  }
  EXPECT_EQ(built.state_size(), built.code.state_bytes);
  EXPECT_EQ(workspace.Names(), std::vector<std::string>{"b"});
}

TEST(GeneratedCalls, KeepWhatTheNetReadsAndThenWrites) {
  Workspace workspace;
  workspace.Feed("total", Tensor::Scalar(10.f));
  BuiltNet built(
      workspace,
      ParseNet(R"(op { type: "Add" input: ["total", "x"] output: "total" })"),
      {.inputs = {FloatPort("x", {})}});
  for (const float total : {11, 12, 13}) {
    built.Run({{"x", Tensor::Scalar(1.f)}});
    EXPECT_THAT(built.Floats("total"), ElementsAre(total));
  }
}

TEST(GeneratedCalls, FollowTheRuntimeThroughAKalmanFilter) {
  Workspace workspace;
  const NetDef net = ReadNet(DOPPIO_SOURCE_DIR "/bench/compiled/kalman.pbtxt");
  workspace.Run(ReadNet(DOPPIO_SOURCE_DIR "/bench/compiled/init.pbtxt"));
  const std::map<std::string, std::string> carry = {
      {"mean", "next_mean"}, {"covariance", "next_covariance"}};
  workspace.Feed("mean", Tensor::Zeros(DType::kFloat32, {6, 1}));
  workspace.Feed("covariance", Tensor::Zeros(DType::kFloat32, {6, 6}));
  BuiltNet built(
      workspace, net,
      {.inputs = {FloatPort("x", {3, 1})}, .outputs = {"y"}, .carry = carry});
  for (int step = 0; step < 100; ++step) {
    const Tensor x = Draw({Normal({3, 1})}, DType::kFloat32, step)[0];
    ASSERT_EQ(built.Run({{"x", x}}), "");
    workspace.Feed("x", x);
    workspace.Run(net);
    for (const auto& [input, output] : carry)
      workspace.Feed(input, workspace.Fetch(output));
    ASSERT_THAT(
        built.Floats("y"),
        Pointwise(FloatNear(1e-5), workspace.Get("y").ToVector<float>()));
  }
}

TEST(GeneratedCalls, ChangeNothingIfTheyFail) {
  const NetDef net = ParseNet(R"(
      op { type: "Add" input: ["total", "A"] output: "next" }
      op { type: "Negative" input: "next" output: "early" }
      op { type: "Cholesky" input: "A" output: "L" }
      op { type: "Gather" input: ["L", "row"] output: "late" })");
  BuiltNet built(Workspace(), net,
                 {.inputs = {FloatPort("A", {1, 1}),
                             FloatPort("total", {1, 1}),
                             {"row", {DType::kInt64, {1}}}},
                  .outputs = {"early", "late"},
                  .carry = {{"total", "next"}}});
  const auto run = [&](float a, int64_t row) {
    return built.Run({{"A", Tensor::Of<float>({1, 1}, {a})},
                      {"row", Tensor::Of<int64_t>({1}, {row})}});
  };
  EXPECT_EQ(run(4, 0), "");
  EXPECT_THAT(run(-1, 0),
              AllOf(HasSubstr("Cholesky"), HasSubstr("positive definite")));
  EXPECT_THAT(run(NAN, 0), HasSubstr("positive definite"));
  for (const int64_t row : {int64_t{1}, int64_t{-2}, int64_t{1} << 32})
    EXPECT_THAT(run(1, row), AllOf(HasSubstr("Gather"), HasSubstr("range")));
  EXPECT_THAT(built.Floats("early"), ElementsAre(-4));
  EXPECT_THAT(built.Floats("late"), ElementsAre(2));
  EXPECT_EQ(run(9, -1), "");
  EXPECT_THAT(built.Floats("early"), ElementsAre(-13));
  EXPECT_THAT(built.Floats("late"), ElementsAre(3));
}

TEST(GeneratedCalls, MayWriteAnOutputOverAnInput) {
  const Shape square = {19, 19};
  for (const char* text :
       {R"(op { type: "Transpose" input: "x" output: "y" })",
        R"(op { type: "MatMul" input: ["x", "x"] output: "y" })",
        R"(op { type: "Softmax" input: "x" output: "y" })",
        R"(op { type: "CumSum" input: "x" output: "y"
                arg { name: "exclusive" i: 1 } })"}) {
    NetDef net = ParseNet(text);
    *net.add_op() = MakeOperator("Negative", {"x"}, {"z"});
    BuiltNet built(Workspace(), net,
                   {.inputs = {FloatPort("x", square)}, .outputs = {"y", "z"}});
    const Tensor x = Draw({Normal(square)})[0];
    built.Run({{"x", x}});
    for (const int shared : {1, 2}) {
      std::vector<float> arrays[] = {x.ToVector<float>(), x.ToVector<float>(),
                                     x.ToVector<float>()};
      built.Call("run",
                 {arrays[shared].data(), arrays[1].data(), arrays[2].data()});
      EXPECT_EQ(arrays[1], built.Floats("y")) << text;
      EXPECT_EQ(arrays[2], built.Floats("z")) << text;
    }
  }
}

TEST(GeneratedCalls, LoopForAsLongAsTheDataSay) {
  const NetDef net = ParseNet(R"(
      op { type: "LT" input: ["x", "limit"] output: "go" }
      op { type: "While" input: ["go", "x"] output: ["", "y"]
        arg { name: "num_carried" i: 2 }
        arg { name: "body" n {
          external_input: ["go", "x"]
          external_output: ["go", "x"]
          op { type: "Add" input: ["x", "x"] output: "x" }
          op { type: "LT" input: ["x", "limit"] output: "go" } } } })");
  BuiltNet built(Workspace(), net,
                 {.inputs = {FloatPort("x", {}), FloatPort("limit", {})}});
  for (const auto& [limit, y] : {std::pair(2.f, 3), {4, 6}, {100, 192}}) {
    built.Run({{"x", Tensor::Scalar(3.f)}, {"limit", Tensor::Scalar(limit)}});
    EXPECT_THAT(built.Floats("y"), ElementsAre(y));
  }
}

TEST(GeneratedCalls, StackTheRowsOfAWhileWhoseStepsAreKnown) {
  const NetDef net = ParseNet(R"(
      op { type: "LT" input: ["i", "limit"] output: "go" }
      op { type: "While" input: ["go", "i", "x"] output: ["", "", "", "rows"]
        arg { name: "num_carried" i: 3 }
        arg { name: "body" n {
          external_input: ["go", "i", "x"]
          external_output: ["go", "i", "x", "x"]
          op { type: "Formula" input: "i" output: "i" arg { name: "formula" s: "i -> i + 1" } }
          op { type: "Sqr" input: "x" output: "x" }
          op { type: "LT" input: ["i", "limit"] output: "go" } } } })");
  Workspace workspace;
  workspace.Feed("i", Tensor::Scalar(0));
  const CompileOptions options = {.inputs = {FloatPort("x", {})},
                                  .outputs = {"rows"}};
  std::vector<float> rows;
  for (int limit = 0; limit < 4; ++limit) {
    workspace.Feed("limit", Tensor::Scalar(limit));
    BuiltNet built(workspace, net, options);
    built.Run({{"x", Tensor::Scalar(2.f)}});
    EXPECT_EQ(built.Floats("rows"), rows);
    rows.push_back(std::exp2(2 << limit));
  }
  workspace.Feed("limit", Tensor::Scalar(1 << 30));
  EXPECT_THAT(ErrorOf([&] { CompileToC(workspace, net, options); }),
              HasSubstr("is over 10000"));
}

TEST(GeneratedCalls, FailInABranchThatRefusesTheShapesOnlyIfItIsTaken) {
  const NetDef net = ParseNet(R"(
      op { type: "If" input: ["which", "x"] output: "y"
        arg { name: "then_body" n { external_input: "x" external_output: "y"
          op { type: "Negative" input: "x" output: "y" } } }
        arg { name: "else_body" n { external_input: "x" external_output: "y"
          op { type: "MatMul" input: ["x", "x"] output: "y" } } } })");
  BuiltNet built(
      Workspace(), net,
      {.inputs = {{"which", {DType::kBool, {}}}, FloatPort("x", {1, 2})}});
  const Tensor x = Tensor::Of<float>({1, 2}, {1, 2});
  EXPECT_EQ(built.Run({{"which", Tensor::Scalar(true)}, {"x", x}}), "");
  EXPECT_THAT(built.Run({{"which", Tensor::Scalar(false)}, {"x", x}}),
              HasSubstr("MatMul"));
  EXPECT_THAT(built.Floats("y"), ElementsAre(-1, -2));
}

TEST(GeneratedCalls, SkipTheZerosOfAReluAndNothingElse) {
  const NetDef net = ParseNet(R"(
      op { type: "Relu" input: "x" output: "h" }
      op { type: "Dense" input: ["h", "w", "b"] output: "y" })");
  // Less than a mask, whole ones, and a rest that ends within a vector.
  for (const int64_t width : {37, 128, 149}) {
    for (const char* flags :
         {"-O2 -march=native", "-O1", "-DDOPPIO_VECTOR_BYTES=0"}) {
      std::vector<Tensor> drawn =
          Draw({Normal({1, width}), Normal({width, 80}), Normal({80})});
      const bool is_finite = width != 128 || flags[1] != 'D';
      if (!is_finite) drawn[1].data<float>()[0] = INFINITY;
      Workspace workspace;
      workspace.FeedParameter("w", drawn[1]);
      workspace.FeedParameter("b", drawn[2]);
      BuiltNet built(workspace, net, {.inputs = {FloatPort("x", {1, width})}},
                     flags);
      EXPECT_EQ(built.code.source.find("nonzeros") != std::string::npos,
                is_finite);
      for (const float end : {0.f, 2.f, NAN}) {
        drawn[0].values<float>().front() = drawn[0].values<float>().back() =
            end;
        workspace.Feed("x", drawn[0]);
        workspace.Run(net);
        built.Run({{"x", drawn[0]}});
        EXPECT_THAT(built.Floats("y"),
                    Pointwise(testing::NanSensitiveFloatNear(2e-5),
                              workspace.Get("y").ToVector<float>()))
            << width << " with " << flags;
      }
    }
  }
}

TEST(GeneratedCalls, GiveFunctionsWithinAFewUnitsInTheLastPlace) {
  const NetDef net = ParseNet(R"net(
      op { type: "Formula" input: "x" output: ["exp", "tanh", "sigmoid", "erf"]
           arg { name: "formula" s: "x -> exp(x), tanh(x), sigmoid(x), erf(x)" } })net");
  // Both signs of each magnitude from 2^-40 to 2^8, and what is not finite.
  constexpr int kCount = 1 << 16;
  std::vector<float> x = {0, NAN, INFINITY, -INFINITY};
  for (int i = 4; i < kCount; ++i)
    x.push_back(std::exp2(48.f * static_cast<float>(i) / kCount - 40) *
                (i % 2 ? 1.f : -1.f));
  Workspace exact;
  exact.Feed("x", Tensor::Of({kCount}, x).Cast(DType::kFloat64));
  exact.Run(net);
  for (const char* flags : {"-O2 -march=native", "-O2"}) {
    BuiltNet built(Workspace(), net, {.inputs = {FloatPort("x", {kCount})}},
                   flags);
    built.Run({{"x", Tensor::Of({kCount}, x)}});
    for (const auto& [name, y] : built.outputs) {
      for (int i = 0; i < kCount; ++i) {
        const auto expected =
            static_cast<float>(exact.Get(name).data<double>()[i]);
        // The rounding of x alone moves the sigmoid's tail by |x| units.
        const float units =
            name == "sigmoid" && x[i] < 0 ? 4 - std::max(x[i], -99.f) : 4;
        const float room =
            std::isfinite(expected)
                ? units * 0x1p-23f * std::abs(expected) + 0x1p-125f
                : 0;
        ASSERT_THAT(y.data<float>()[i],
                    testing::NanSensitiveFloatNear(expected, room))
            << name << " of " << x[i] << " with " << flags;
      }
    }
  }
}

}  // namespace
}  // namespace doppio
