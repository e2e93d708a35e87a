// What the two files say, and what is refused.

#include <gmock/gmock.h>

#include <filesystem>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/workspace/compile/built_net.h"
#include "doppio/workspace/check/check.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class GeneratedText : public testing::Test {
 protected:
  GeneratedText() {
    workspace_.FeedParameter("weights", Draw({Normal({24, 5})})[0]);
  }

  std::string Refusal(const std::string& net,
                      const CompileOptions& options) const {
    return ErrorOf([&] { CompileToC(workspace_, ParseNet(net), options); });
  }

  Workspace workspace_;
  const std::string layer_ = R"(
      op { type: "Dense" input: ["image", "weights"] output: "hidden" }
      op { type: "Softmax" input: "hidden" output: "scores" })";
  const CompileOptions options_ = {.inputs = {FloatPort("image", {1, 24})}};
};

TEST_F(GeneratedText, StatesShapesAndMemoryInTheNetsOwnNames) {
  const GeneratedC code = CompileToC(workspace_, ParseNet(layer_), options_);
  EXPECT_EQ(code.constant_bytes, 24 * 5 * 4);
  EXPECT_THAT(
      code.header,
      AllOf(HasSubstr("480 bytes of constants"),
            HasSubstr("image: float32 [1, 24]"),
            HasSubstr("int model_run(model_state* state, const float* image, "
                      "float* scores);")));
  EXPECT_THAT(code.source, AllOf(HasSubstr("float model_weights["),
                                 HasSubstr("Dense -> \"hidden\"")));
}

TEST_F(GeneratedText, DoesNotDependOnAddresses) {
  CompileOptions options = options_;
  options.training = {.loss = "cross_entropy(scores, labels)"};
  options.inputs.push_back({"labels", {DType::kInt32, {1}}});
  const GeneratedC first = CompileToC(workspace_, ParseNet(layer_), options);
  // Holes in the heap give the terms of the next run another order.
  std::vector<std::string> litter;
  for (int round = 1; round < 5; ++round) {
    for (int i = 0; i < 3000; ++i) litter.emplace_back(i * round % 400, ' ');
    for (size_t i = 0; i < litter.size(); i += round + 1)
      std::string().swap(litter[i]);
    const GeneratedC next = CompileToC(workspace_, ParseNet(layer_), options);
    EXPECT_TRUE(next.source == first.source && next.header == first.header);
  }
}

TEST_F(GeneratedText, IsSafeWithAnyNames) {
  // clang-format off
  const std::vector<std::string> names = {
      "int", "class", "state", "model_run", "model_state", "NAN", "errno", "y0",
      "expf", "size_t", "t0", "i0", "f32x16", "load_f32x16", "scratch_f32", "1",
      "a.b", "a/b", "A_B", "a_b_2", "_", "__LINE__", "*/ #error", "/*", "a\\",
      "a\n#error", "\"", "?\?/", "%s{}", "größe", "\xff", std::string("a\0b", 3),
      std::string(2000, 'x')};
  // clang-format on
  // Each name is an input, a weight, a state, an output and a place that fails.
  for (size_t role = 0; role < 4; ++role) {
    Workspace workspace;
    NetDef net;
    CompileOptions options = {.llvm_class = "Wrapper"};
    BuiltNet::Inputs inputs;
    for (size_t i = 0; i < names.size(); ++i) {
      std::string blobs[4];  // x, w, h and y
      for (size_t k = 0; k < 4; ++k)
        blobs[k] = k == role ? names[i] : fmt::format("blob{} {}", k, i);
      const auto& [x, w, h, y] = blobs;
      const auto number = static_cast<float>(i);
      workspace.FeedParameter(w, Tensor::Of<float>({2}, {number, -1}));
      workspace.Feed(h, Tensor::Of<float>({2}, {1, 2}));
      *net.add_op() = MakeOperator("EnforceFinite", {x}, {});
      *net.add_op() = MakeOperator("Formula", {x, w, h}, {y},
                                   {{"formula", "x, w, h -> x * w + h"}});
      *net.add_op() = MakeOperator("Exp", {y}, {fmt::format("next {}", i)});
      options.inputs.push_back(FloatPort(x, {2}));
      options.outputs.push_back(y);
      options.carry[h] = fmt::format("next {}", i);
      inputs[x] = Tensor::Of<float>({2}, {3, number});
    }
    BuiltNet built(workspace, net, options, "-std=c99");
    EXPECT_EQ(built.Run(inputs), "");
    for (float i = 0; const std::string& y : options.outputs) {
      EXPECT_THAT(built.Floats(y), testing::ElementsAre(3 * i + 1, 2 - i));
      ++i;
    }
    const TemporaryFolder folder;
    CompileToFiles(workspace, net, folder / "m.c", options);
    const std::string command = fmt::format("c++ -x c++ -fsyntax-only {} '{}'",
                                            kStrictFlags, folder / "m.c");
    // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe)
    EXPECT_EQ(std::system(command.c_str()), 0);
  }
}

TEST_F(GeneratedText, KeepsWeightsOfEightBitsAsBytes) {
  workspace_.FeedParameter(
      "bytes", Draw({Uniform({24, 40}, -100, 100)})[0].Cast(DType::kInt8));
  workspace_.FeedParameter("scale", Tensor::Scalar(0.01f));
  const NetDef net = ParseNet(R"(
      op { type: "DequantizeLinear" input: ["bytes", "scale"] output: "w" }
      op { type: "MatMul" input: ["image", "w"] output: "y" })");
  BuiltNet built(workspace_, net, options_);
  EXPECT_EQ(built.code.constant_bytes, 24 * 40);
  EXPECT_LT(built.code.state_bytes, 24 * 40);
  workspace_.Feed("image", Draw({Normal({1, 24})})[0]);
  workspace_.Run(net);
  built.Run({{"image", workspace_.Fetch("image")}});
  EXPECT_THAT(built.Floats("y"),
              testing::Pointwise(testing::FloatNear(1e-5),
                                 workspace_.Get("y").ToVector<float>()));
}

TEST_F(GeneratedText, ListsAllThatItCannotPrintInOneError) {
  EXPECT_THAT(Refusal(R"(
      op { type: "Sort" input: "image" output: "sorted" }
      op { type: "Relu" input: "sorted" output: "positive" }
      op { type: "SVD" input: "positive" output: ["u", "s", "v"] }
      op { type: "Eigh" input: "image" output: ["unused", "too"] }
      op { type: "Cast" input: "s" output: "y" arg { name: "to" s: "float16" } })",
                      options_),
              AllOf(HasSubstr("Sort has no form in C"),
                    HasSubstr("SVD has no form in C"), HasSubstr("float16"),
                    Not(HasSubstr("Relu")), Not(HasSubstr("Eigh"))));
}

TEST_F(GeneratedText, NamesTheCauseOfARefusal) {
  const auto with = [&](const auto& change) {
    CompileOptions options = options_;
    change(options);
    return Refusal(layer_, options);
  };
  using Options = CompileOptions;
  EXPECT_THAT(Refusal(layer_, {}), HasSubstr("image"));
  EXPECT_THAT(with([](Options& o) { o.inputs[0].name = "imag"; }),
              HasSubstr("no input \"imag\""));
  EXPECT_THAT(with([](Options& o) { o.inputs[0].type.shape = {1, 23}; }),
              HasSubstr("Dense"));
  EXPECT_THAT(with([](Options& o) { o.inputs[0].type.shape = {1 << 30, 24}; }),
              HasSubstr("2^25 elements"));
  EXPECT_THAT(with([](Options& o) { o.outputs = {"score"}; }),
              HasSubstr("no output \"score\""));
  EXPECT_THAT(with([](Options& o) { o.carry = {{"image", "hidden"}}; }),
              HasSubstr("its next value is float32 [1, 5]"));
  EXPECT_THAT(with([](Options& o) { o.name = "a b"; }),
              HasSubstr("C identifier"));
  EXPECT_THAT(with([](Options& o) { o.llvm_class = "llvm::class"; }),
              HasSubstr("C identifier"));
  EXPECT_THAT(with([](Options& o) { o.llvm_class = "model_state"; }),
              HasSubstr("not taken"));
  EXPECT_THAT(with([](Options& o) { o.name = "math"; }),
              HasSubstr("would hide"));
  EXPECT_THAT(with([](Options& o) { o.header_name = "a\"b.h"; }),
              HasSubstr("cannot include"));
  EXPECT_THAT(
      Refusal(
          R"(op { type: "Reshape" input: ["weights", "shape"] output: "y" })",
          {.inputs = {{"shape", {DType::kInt64, {2}}}}}),
      HasSubstr("decides a shape"));
}

TEST_F(GeneratedText, LeavesBothFilesIfEitherCannotBeWritten) {
  const TemporaryFolder folder;
  folder.Put("m.c", "earlier");
  std::filesystem::create_directory(folder / "m.h");
  EXPECT_THAT(ErrorOf([&] {
                CompileToFiles(workspace_, ParseNet(layer_), folder / "m.c",
                               options_);
              }),
              HasSubstr("m.h"));
  EXPECT_EQ(ReadFile(folder / "m.c", 100), "earlier");
}

}  // namespace
}  // namespace doppio
