#include <filesystem>

#include "doppio/tests/cli/layer.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

using ConvertCommand = LayerTest;

TEST_F(ConvertCommand, ConvertsAndRunsNetsAndPlans) {
  folder_.Put("plan.pbtxt", R"(
    network { name: "double" op { type: "Add" input: ["x", "x"] output: "x" }
              external_output: "x" }
    execution_step { network: "double" num_iter: 3 })");
  Doppio("convert plan.pbtxt --output plan.pb");
  Doppio("convert plan.pb --output again.pbtxt");
  for (const std::string plan : {"plan.pb", "again.pbtxt"}) {
    Doppio("run " + plan + " --input x.csv --output y.npy");
    EXPECT_THAT(ReadTensor(folder_ / "y.npy").ToVector<float>(),
                ElementsAre(8, 16, 24, 32));
  }
  folder_.Put("odd.pbtxt", R"(type: ""  # It has no execution_step.
    op { type: "Foo" } op { type: "Foo" }
    op { type: "If" arg { name: "then_net" n { op { type: "Bar" } } } })");
  EXPECT_THAT(Doppio("convert odd.pbtxt --output odd.pb"),
              HasSubstr("lacks: Bar, Foo\n"));
  EXPECT_THAT(Doppio("run odd.pb", 1),
              AllOf(HasSubstr("\"Foo\""), HasSubstr("\"Bar\"")));
}

TEST_F(ConvertCommand, TextSurvivesTheTripThroughBinary) {
  Doppio("convert net.pbtxt --output first.pbtxt");
  Doppio("convert first.pbtxt --output net.pb");
  Doppio("convert net.pb --output second.prototxt");
  EXPECT_EQ(Read("first.pbtxt"), Read("second.prototxt"));
  EXPECT_THAT(Result("run net.pb --input x.csv --params w.npz"),
              ElementsAre(21, 43));
}

TEST_F(ConvertCommand, OnlyAnOnnxModelHasWeightsToWrite) {
  EXPECT_THAT(
      Doppio("convert net.pbtxt --output net.pb --output-params p.npz", 1),
      HasSubstr("--output-params is for an .onnx"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "net.pb"));
}

TEST_F(ConvertCommand, ExportsANetWithItsWeights) {
  Doppio("convert net.pbtxt --params w.npz --shape 'x=?x2' --output open.onnx");
  EXPECT_THAT(Result("run open.onnx --input x.csv"), ElementsAre(21, 43));
  Doppio("convert net.pbtxt --params w.npz --input x.csv --output fixed.onnx");
  EXPECT_THAT(Result("run fixed.onnx --input x.csv"), ElementsAre(21, 43));
  // A model's own declarations serve, and it may be replaced.
  Doppio("convert open.onnx --output open.onnx");
  folder_.Put("x.csv", "1,1\n2,2\n3,3\n");
  EXPECT_THAT(Result("run open.onnx --input x.csv"), ElementsAre(11, 22, 33));
}

TEST_F(ConvertCommand, SaysWhatAnExportLacks) {
  const std::string command = "convert net.pbtxt --output net.onnx ";
  EXPECT_THAT(Doppio(command + "--params w.npz", 1),
              HasSubstr("reads \"x\", which is neither"));
  EXPECT_THAT(Doppio(command + "--params w.npz --shape 'x=?x3'", 1),
              AllOf(HasSubstr("op 0 Dense"), HasSubstr("3 features")));
  EXPECT_THAT(Doppio(command + "--params w.npz --shape x=Nx2", 1),
              HasSubstr("x=Nx2"));
  EXPECT_THAT(Doppio(command + "--output-params p.npz", 1),
              HasSubstr("holds its weights"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "net.onnx"));
  EXPECT_THAT(Doppio("convert net.pbtxt --output net.pb --params w.npz", 1),
              HasSubstr("--params is for an --output that is an .onnx"));
}

}  // namespace
}  // namespace doppio
