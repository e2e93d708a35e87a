#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Program : public ProgramTest {
 protected:
  Program() {
    folder_.Put("net.pbtxt",
                R"(op { type: "Dense" input: ["x", "w"] output: "y" })");
    folder_.Put("x.csv", "1,2\n3,4\n");
    WriteTensors(folder_ / "w.npz",
                 {{"w", Tensor::Of<float>({2, 1}, {1, 10})}});
  }
};

TEST_F(Program, RunsAndDifferentiatesANet) {
  Doppio("run net.pbtxt --input x.csv --params w.npz --output y.npy");
  EXPECT_THAT(ReadTensor(folder_ / "y.npy").ToVector<float>(),
              ElementsAre(21, 43));
  Doppio("grad net.pbtxt --of y --wrt w --output grad.pb");
  Doppio(
      "run grad.pb --input x.csv --params w.npz --fetch w_grad --output g.npy");
  EXPECT_THAT(ReadTensor(folder_ / "g.npy").ToVector<float>(),
              ElementsAre(4, 6));
}

TEST_F(Program, EachCommandHasHelpWithAnExample) {
  for (const std::string command :
       {"run", "op", "grad", "bench", "check", "ops", "devices", "train"}) {
    EXPECT_THAT(Doppio("--help"), HasSubstr(command));
    EXPECT_THAT(Doppio(command + " --help"), HasSubstr("  doppio " + command));
  }
}

TEST_F(Program, BadInputIsNamedAndLeavesTheOutputAlone) {
  folder_.Put("y.npy", "earlier");
  folder_.Put("broken.pbtxt", "op {\n  type: \"FC\"\n  inptu: \"x\"\n}");
  folder_.Put("broken.npz", "PK");
  folder_.Put("wide.csv", "1,2,3\n4,5,6\n");
  WriteTensor(folder_ / "double.npy", Tensor::Zeros(DType::kFloat64, {2, 2}));
  const auto refusal = [&](const std::string& arguments) {
    return Doppio("run --output y.npy " + arguments, 1);
  };
  EXPECT_THAT(refusal("broken.pbtxt"), HasSubstr("broken.pbtxt:3"));
  EXPECT_THAT(refusal("net.pbtxt --input x.csv --params broken.npz"),
              HasSubstr("broken.npz"));
  EXPECT_THAT(refusal("net.pbtxt --params w.npz --input x=wide.csv"),
              AllOf(HasSubstr("op 0 Dense(x, w)"), HasSubstr("[2, 3]")));
  EXPECT_THAT(refusal("net.pbtxt --params w.npz --input x=double.npy"),
              AllOf(HasSubstr("float32"), HasSubstr("float64")));
  EXPECT_THAT(refusal("net.pbtxt --params w.npz --input xx=x.csv"),
              AllOf(HasSubstr("\"x\""), HasSubstr("\"xx\"")));
  EXPECT_THAT(refusal("net.pbtxt --threads 1 --threads 2"),
              HasSubstr("threads"));
  EXPECT_THAT(refusal("net.pbtxt --epochs 2"), HasSubstr("epochs"));
  EXPECT_EQ(Read("y.npy"), "earlier");
}

TEST_F(Program, ConvertsAndRunsNetsAndPlans) {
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

TEST_F(Program, FileOperatorsCanBeTurnedOff) {
  folder_.Put("save.pbtxt", R"(
    op { type: "Save" input: "x" arg { name: "db" s: "x.npz" } })");
  EXPECT_THAT(Doppio("run save.pbtxt --input x.csv --file-operators=false", 1),
              HasSubstr("\"Save\""));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "x.npz"));
  Doppio("run save.pbtxt --input x.csv");
  EXPECT_EQ(ReadTensors(folder_ / "x.npz").at(0).first, "x");
}

TEST_F(Program, TheManualIsCurrent) {
  EXPECT_TRUE(Doppio("ops --markdown") ==
              ReadFile(DOPPIO_SOURCE_DIR "/docs/operators.md", 1 << 26))
      << "docs/operators.md is out of date; run scripts/update-manual";
}

}  // namespace
}  // namespace doppio
