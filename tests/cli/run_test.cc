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

TEST_F(Program, ExplainsItselfOnlyWhenAsked) {
  const std::string run =
      "run net.pbtxt --input x.csv --params w.npz --output y.npy";
  EXPECT_EQ(Doppio(run), "");
  EXPECT_THAT(Doppio(run + " --v 1"), HasSubstr("planning the stage"));
  launcher_ = "env GLOG_v=1";
  EXPECT_THAT(Doppio(run), HasSubstr("planning the stage"));
}

TEST_F(Program, ABackwardPassOfAnyNameKeepsTheTrainingForm) {
  folder_.Put("drop.pbtxt", R"(
    op { type: "Dropout" input: "x" output: "h" arg { name: "ratio" f: 0.75 } }
    op { type: "Mul" input: ["h", "v"] output: "y" })");
  Doppio("grad drop.pbtxt --of y --wrt v:slope --output both.pbtxt");
  Doppio("run both.pbtxt --input x.csv,v=x.csv --fetch slope --output g.npy");
  const float first = ReadTensor(folder_ / "g.npy").data<float>()[0];
  EXPECT_THAT(first, testing::AnyOf(0, 4));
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

TEST_F(Program, FileOperatorsMustBeAllowed) {
  folder_.Put("save.pbtxt", R"(
    op { type: "Save" input: "x" arg { name: "db" s: "x.npz" } })");
  folder_.Put("plan.pbtxt", "network { name: 'n' " + Read("save.pbtxt") +
                                " } execution_step { network: 'n' }");
  for (const std::string command :
       {"run save.pbtxt", "run plan.pbtxt", "op Save db=x.npz",
        "summary net.pbtxt --init save.pbtxt"}) {
    EXPECT_THAT(
        Doppio(command + " --input x.csv", 1),
        AllOf(HasSubstr("Save(x)"), HasSubstr("--file-operators=true")));
  }
  EXPECT_EQ(Doppio("convert save.pbtxt --output save.pb"), "");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "x.npz"));
  Doppio("run save.pb --input x.csv --file-operators=true");
  EXPECT_EQ(ReadTensors(folder_ / "x.npz").at(0).first, "x");
}

TEST_F(Program, AnUnstatedIsTestIs1WithoutABackwardPass) {
  WriteTensors(folder_ / "bn.npz", {{"one", Tensor::Of<float>({2}, {1, 1})},
                                    {"mean", Tensor::Of<float>({2}, {1, 2})},
                                    {"var", Tensor::Of<float>({2}, {4, 4})}});
  const auto net = [](const std::string& argument) {
    return R"(op { type: "SpatialBN" input: ["x", "one", "one", "mean", "var"]
                   output: ["h", "new_mean", "var", "m", "r"] arg { name: "epsilon" f: 0 } )" +
           argument + R"( } op { type: "Dropout" input: "h" output: "y" })";
  };
  const auto fetched = [&](const std::string& file, const std::string& blob) {
    Doppio(fmt::format(
        "run {} --input x.csv --params bn.npz --fetch {} --output out.npy",
        file, blob));
    return ReadTensor(folder_ / "out.npy").ToVector<float>();
  };
  folder_.Put("unstated.pbtxt", net(""));
  folder_.Put("plan.pbtxt", "network { name: 'n' " + net("") +
                                " } execution_step { network: 'n' }");
  for (const char* file : {"unstated.pbtxt", "plan.pbtxt"})
    EXPECT_THAT(fetched(file, "y"), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(fetched("unstated.pbtxt", "new_mean"), ElementsAre(1, 2));
  EXPECT_THAT(fetched("unstated.pbtxt", "m"), ElementsAre(1, 2));
  EXPECT_THAT(fetched("unstated.pbtxt", "r"), ElementsAre(0.5, 0.5));

  folder_.Put("stated.pbtxt", net("arg { name: 'is_test' i: 0 }"));
  EXPECT_THAT(fetched("stated.pbtxt", "y"), ElementsAre(0, 0, 2, 2));
  for (const std::string wrt : {"x:dx", "y"}) {
    Doppio("grad unstated.pbtxt --of y --output both.pbtxt --wrt " + wrt);
    EXPECT_THAT(fetched("both.pbtxt", "h"), ElementsAre(0, 0, 2, 2));
  }
}

TEST_F(Program, TheManualIsCurrent) {
  EXPECT_TRUE(Doppio("ops --markdown") ==
              ReadFile(DOPPIO_SOURCE_DIR "/docs/operators.md", 1 << 26))
      << "docs/operators.md is out of date; run scripts/update-manual";
}

}  // namespace
}  // namespace doppio
