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

}  // namespace
}  // namespace doppio
