#include <csignal>
#include <map>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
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
  static std::string Command(const std::string& flags) {
    return "train net.pbtxt --init init.pbtxt --data x.csv --loss '<loss>' " +
           flags;
  }
  std::string Run(const std::string& flags, int status = 0) const {
    return Doppio(Command(flags), status);
  }
  int64_t StepsIn(const std::string& checkpoint) const {
    const NamedTensors all = ReadTensors(folder_ / checkpoint);
    return *std::map(all.begin(), all.end()).at("doppio/step").data<int64_t>();
  }
  void ExpectToEndAsAnUnbrokenRun(const std::string& flags) const {
    const std::string end =
        fmt::format("{} --steps {} --output ", flags, StepsIn("c.npz") + 5);
    Run(end + "whole.npz --report 1000000");
    Run(end + "resumed.npz --checkpoint c.npz --resume");
    EXPECT_TRUE(Read("whole.npz") == Read("resumed.npz"));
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

TEST_F(Train, SavesAndStopsOnASignal) {
  launcher_ = "env --default-signal=HUP";  // The tests may run under nohup.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const pid_t process = Start(Command(
        "--batch 3 --steps 1000000000 --report 50 --checkpoint c.npz --resume "
        "--validation x.csv"));
    WaitUntilItPrints("epoch");
    kill(process, signal);
    const std::string printed = Finish(process, 1);
    EXPECT_THAT(printed, HasSubstr(fmt::format("stopped after step {} of",
                                               StepsIn("c.npz"))));
  }
  ExpectToEndAsAnUnbrokenRun("--batch 3 --validation x.csv");
}

TEST_F(Train, GoesOnAfterAHangupUnderNohup) {
  launcher_ = "nohup";
  const pid_t process = Start(Command("--steps 100000 --report 50000"));
  WaitUntilItPrints("Training");
  kill(process, SIGHUP);
  EXPECT_THAT(Finish(process, 0), HasSubstr("step 100000"));
}

TEST_F(Train, AReportThatCannotBeWrittenCostsNoWeights) {
  launcher_ = "prlimit --fsize=1000";
  EXPECT_THAT(Run("--steps 3 --plot loss.svg --output w.npz", 1),
              testing::ContainsRegex("loss.svg: .*File too large"));
  launcher_ = "";
  Run("--steps 3 --output whole.npz");
  EXPECT_TRUE(Read("w.npz") == Read("whole.npz"));
}

TEST_F(Train, RefusesTheCheckpointOfAnotherModel) {
  Run("--checkpoint c.npz");
  const std::string bytes = Read("c.npz");
  folder_.Put("init.pbtxt", R"(
      op { type: "XavierFill" output: "w1" arg { name: "shape" ints: [2, 5] } }
      op { type: "XavierFill" output: "w2" arg { name: "shape" ints: [5, 2] } })");
  EXPECT_THAT(Run("--checkpoint c.npz --resume --steps 9", 1),
              AllOf(HasSubstr("[2, 6]"), HasSubstr("[2, 5]")));
  EXPECT_EQ(Read("c.npz"), bytes);
  // The checkpoint alone supplies the weights.
  Doppio(
      "train net.pbtxt --data x.csv --loss '<loss>' --checkpoint c.npz "
      "--resume --steps 9");
  EXPECT_EQ(StepsIn("c.npz"), 9);
  folder_.Put("less.pbtxt", R"(
      op { type: "Dense" input: ["x", "w1"] output: "h" }
      op { type: "SumSqrElements" input: "h" output: "loss" })");
  EXPECT_THAT(Doppio("train less.pbtxt --data x.csv --loss loss --checkpoint "
                     "c.npz --resume --steps 12",
                     1),
              HasSubstr("no parameter \"w2\""));
}

TEST_F(Train, SpareNamesDoNotMakeAnotherModel) {
  Run("--checkpoint c.npz --output w.npz");
  NamedTensors weights = ReadTensors(folder_ / "w.npz");
  weights.emplace_back("spare", Tensor::Scalar(1.0));
  WriteTensors(folder_ / "w.npz", weights);
  Run("--checkpoint c.npz --resume --steps 3 --params w.npz");
  Run("--checkpoint c.npz --resume --steps 5");
  EXPECT_EQ(StepsIn("c.npz"), 5);
}

TEST_F(Train, SaysWhatDiffersFromTheCheckpoint) {
  const std::string flags = "--checkpoint c.npz --resume ";
  Run(flags + "--steps 1");
  EXPECT_THAT(Run(flags + "--steps 2"), Not(HasSubstr("differs")));
  folder_.Put("x.csv", "9" + Read("x.csv"));
  EXPECT_THAT(Run(flags + "--steps 3 --lr 0.5 --schedule cosine"),
              AllOf(HasSubstr("the data \"x\" differs"),
                    HasSubstr("it was 0.001, and is now 0.5"),
                    HasSubstr("it was constant, and is now cosine")));
  EXPECT_THAT(Run(flags + "--steps 4 --freeze w1"),
              HasSubstr("adam starts afresh"));
}

// scripts/test-endurance does this and the next at length, on a real disk.
TEST_F(Train, GoesOnAfterBeingKilled) {
  const std::string flags = "--batch 3 --optimizer kfac";
  for (int i = 0; i < 5; ++i) {
    const pid_t process = Start(Command(
        flags + " --steps 1000000000 --report 1 --checkpoint c.npz --resume"));
    WaitUntilItPrints("\nepoch");
    while (!std::filesystem::exists(folder_ / "c.npz") && !HasFailure())
      usleep(1000);
    usleep(700 * i);
    kill(process, SIGKILL);
    waitpid(process, nullptr, 0);
  }
  ExpectToEndAsAnUnbrokenRun(flags);
}

TEST_F(Train, KeepsItsCheckpointWhenThereIsNoRoomForTheNext) {
  Run("--checkpoint c.npz --steps 3");
  launcher_ = "prlimit --fsize=1000";
  EXPECT_THAT(Run("--checkpoint c.npz --resume --steps 6", 1),
              testing::ContainsRegex("c.npz: .*File too large"));
  launcher_ = "";
  EXPECT_EQ(StepsIn("c.npz"), 3);
  ExpectToEndAsAnUnbrokenRun("");
}

TEST_F(Train, ACheckpointHoldsAnInputThatTheNetChanges) {
  folder_.Put("net.pbtxt", R"(
      op { type: "Scale" input: "fading" output: "fading" arg { name: "scale" f: 0.5 } }
      op { type: "Add" input: ["x", "fading"] output: "x" })" +
                               Read("net.pbtxt"));
  folder_.Put("fading.csv", "1.0,2.0\n");
  Run("--input fading.csv --checkpoint c.npz --steps 2");
  ExpectToEndAsAnUnbrokenRun("--input fading.csv");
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
  EXPECT_THAT(Run("--optimizer sgd --lr 100 --steps 50 --checkpoint c.npz "
                  "--log log.csv",
                  1),
              HasSubstr("is the first to give NaN"));
  EXPECT_THAT(Read("log.csv"),
              HasSubstr(fmt::format("\n{},", StepsIn("c.npz"))));
  EXPECT_THAT(Run("--optimizer sgd --steps 0 --checkpoint c.npz --resume"),
              HasSubstr("Going on"));
}

TEST_F(Train, TheVariablesOfAnotherJobDoNotMakeItARank) {
  launcher_ = "env PMI_SIZE=4 PMI_RANK=1 PMI_FD=99 OMPI_COMM_WORLD_SIZE=4";
  Run("--steps 2 --checkpoint c.npz");
  EXPECT_EQ(StepsIn("c.npz"), 2);
}

TEST_F(Train, ShowsABarOnATerminalAlone) {
  EXPECT_THAT(Run("--steps 2"), Not(HasSubstr("\r")));
  folder_.Put("terminal.sh",
              R"sh(script -qec "${*@Q}" /dev/null </dev/null)sh");
  launcher_ = "bash terminal.sh";
  EXPECT_THAT(Run("--steps 2"),
              HasSubstr("[==========          ] step 1 of 2"));
  launcher_ = "bash terminal.sh sh -c 'echo $$ >pid; exec \"$@\"' sh";
  const pid_t process = Start(Command("--steps 100000000 --report 100000000"));
  WaitUntilItPrints(" left");
  kill(std::stoi(Read("pid")), SIGINT);
  EXPECT_THAT(Finish(process, 1),
              testing::ContainsRegex("[0-9] steps/s  [0-9:]+:[0-5][0-9] left"));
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

TEST_F(Train, DrawsFetchedNumbersAndAFallingLossLogarithmically) {
  folder_.Put("net.pbtxt", Read("net.pbtxt") + R"(
    op { type: "Formula" input: "<loss>" output: "gain"
         arg { name: "formula" s: "x -> -x" } })");
  Run("--epochs 150 --lr 0.03 --fetch gain --plot loss.svg");
  EXPECT_THAT(Read("loss.svg"), AllOf(HasSubstr(">0.1<"), HasSubstr(">1<"),
                                      HasSubstr(">gain<"), HasSubstr(">-4<")));
}

}  // namespace
}  // namespace doppio
