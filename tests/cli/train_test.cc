#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Train : public ProgramTest {
 protected:
  Train() {
    folder_.Put("init.pbtxt", R"(
      op { type: "XavierFill" output: "w1" arg { name: "shape" ints: [2, 6] } }
      op { type: "XavierFill" output: "w2" arg { name: "shape" ints: [6, 2] } })");
    folder_.Put("net.pbtxt", R"(
      op { type: "Dense" input: ["x", "w1"] output: "h" }
      op { type: "GaussianFill" input: "h" output: "noise" arg { name: "std" f: 0.1 } }
      op { type: "Add" input: ["h", "noise"] output: "h" }
      op { type: "Dense" input: ["h", "w2"] output: "y" }
      op { type: "SquaredL2Distance" input: ["y", "x"] output: "errors" }
      op { type: "AveragedLoss" input: "errors" output: "<loss>" })");
    folder_.Put("x.csv", "1,2\n3,-4\n0,1\n2,2\n-1,0\n1,1\n0,-2\n");
  }
  std::string Run(const std::string& flags, int status = 0) const {
    return Doppio(
        "train net.pbtxt --init init.pbtxt --data x.csv --loss '<loss>' " +
            flags,
        status);
  }
};

TEST_F(Train, TenStepsEqualFourAndSixMoreBitForBit) {
  for (const std::string optimizer :
       {"sgd --momentum 0.9", "adam", "adagrad", "kfac"}) {
    const std::string flags = "--batch 3 --seed 4 --optimizer " + optimizer;
    const std::string checkpoint =
        " --resume --checkpoint " +
        optimizer.substr(0, 4 - (optimizer[0] == 's')) + ".npz";
    Run(flags + " --steps 10 --output whole.npz");
    Run(flags + checkpoint + " --steps 4 --output early.npz");
    EXPECT_THAT(Run(flags + checkpoint + " --steps 10 --output resumed.npz"),
                HasSubstr("after step 4"));
    EXPECT_TRUE(ReadTensors(folder_ / "whole.npz") ==
                ReadTensors(folder_ / "resumed.npz"))
        << optimizer;
    EXPECT_FALSE(ReadTensors(folder_ / "whole.npz") ==
                 ReadTensors(folder_ / "early.npz"));
  }
}

TEST_F(Train, GuardsItsCheckpoint) {
  Run("--checkpoint c.npz");
  std::string bytes = Read("c.npz");
  EXPECT_THAT(Run("--checkpoint c.npz", 1), HasSubstr("--resume"));
  EXPECT_THAT(Run("--checkpoint c.npz --resume --batch 2", 1),
              HasSubstr("--batch (64)"));
  EXPECT_EQ(Read("c.npz"), bytes);
  bytes[bytes.find(" \n") + 5] ^= 1;
  folder_.Put("c.npz", bytes);
  EXPECT_THAT(Run("--checkpoint c.npz --resume", 1), HasSubstr("c.npz"));
}

TEST_F(Train, StopsWhenTheLossOverflowsAndKeepsTheLastCheckpoint) {
  EXPECT_THAT(Run("--optimizer sgd --lr 100 --steps 50 --checkpoint c.npz", 1),
              HasSubstr("is the first to give NaN"));
  EXPECT_THAT(Run("--optimizer sgd --steps 0 --checkpoint c.npz --resume"),
              HasSubstr("Going on"));
}

TEST_F(Train, LogsAndDraws) {
  Run("--epochs 3 --validation x.csv --log log.csv --plot loss.svg");
  EXPECT_THAT(Read("log.csv"),
              StartsWith("step,epoch,seconds,<loss>,validation <loss>\n1,1,"));
  // With any other namespace, no viewer takes it for SVG.
  EXPECT_THAT(Read("loss.svg"),
              StartsWith("<svg xmlns=\"http://www.w3.org/2000/svg\""));
  EXPECT_THAT(Read("loss.svg"), HasSubstr(">validation &#60;loss&#62;<"));
}

}  // namespace
}  // namespace doppio
