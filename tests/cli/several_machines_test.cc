// Jobs of several ranks, all on this machine's loopback interface.

#include <dlfcn.h>

#include <csignal>
#include <fstream>
#include <map>

#include "doppio/core/random.h"
#include "doppio/tests/cli/program.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// In float64, so that rounding hides no mistake.
Tensor Numbers(const Shape& shape, uint64_t seed, int kinds = 0) {
  Tensor tensor(DType::kFloat64, shape);
  for (uint64_t i = 0; double& x : tensor.values<double>()) {
    x = kinds ? Random(seed).Below(i++, kinds)
              : Random(seed).Below(i++, 1000) / 1000.0 - 0.5;
  }
  return kinds ? tensor.Cast(DType::kInt32) : tensor;
}

constexpr char kLayers[] = R"(
  op { type: "Conv" input: ["x", "filters"] output: "maps" arg { name: "kernel" i: 2 } }
  op { type: "FC" input: ["maps", "w", "b"] output: "h" }
  op { type: "Gather" input: ["table", "word"] output: "meaning" }
  op { type: "Add" input: ["h", "meaning"] output: "h" }
  op { type: "Tanh" input: "h" output: "h" }
  op { type: "Mul" input: ["h", "gain"] output: "z" })";
constexpr char kMeanLoss[] = R"(
  op { type: "SoftmaxWithLoss" input: ["z", "label"] output: ["p", "loss"] }
  op { type: "Accuracy" input: ["p", "label"] output: "accuracy" })";

class Job : public ProgramTest {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(DOPPIO_BINARY_DIR "/libdoppio_mpi.so"))
      GTEST_SKIP() << "built without MPI";
    // Batches of 7, 7 and 2: uneven shards, and a rank with no row.
    WriteTensors(folder_ / "data.npz",
                 {{"x", Numbers({16, 1, 3, 3}, 1)},
                  {"word", Numbers({16}, 2, 9)},
                  {"label", Numbers({16}, 3, 4)},
                  {"weight", Numbers({16}, 4, 3).Cast(DType::kFloat64)}});
    WriteTensors(folder_ / "start.npz", {{"filters", Numbers({2, 1, 2, 2}, 5)},
                                         {"w", Numbers({4, 8}, 6)},
                                         {"b", Numbers({4}, 7)},
                                         {"table", Numbers({9, 4}, 8)},
                                         {"gain", Numbers({4}, 9)}});
    SetLoss(kMeanLoss);
  }

  void SetLoss(const std::string& text) {
    folder_.Put("net.pbtxt", kLayers + text);
  }

  // Each rank finds its number in RANK, and leaves its process's in pid-RANK.
  void UseRanks(int count, const std::string& transport = "vader") {
    folder_.Put("rank.sh", R"(
      RANK=$OMPI_COMM_WORLD_RANK
      echo $$ >pid-$RANK
      program=$1 && shift
      exec "$program" $(echo "$@" | sed s/RANK/$RANK/g))");
    launcher_ =
        count == 1
            ? ""
            : fmt::format(
                  "mpirun -n {} --timeout 200 --oversubscribe --bind-to none "
                  "--allow-run-as-root --mca plm isolated --mca pml ob1 "
                  "--mca btl self,{} --mca btl_tcp_if_include lo "
                  "--mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "
                  "--mca osc pt2pt sh rank.sh",
                  count, transport);
  }

  static std::string Train(const std::string& flags) {
    return "train net.pbtxt --data data.npz --params start.npz --loss loss "
           "--batch 7 --threads 1 " +
           flags;
  }

  std::map<std::string, Tensor> Archive(const std::string& name) const {
    const NamedTensors all = ReadTensors(folder_ / name);
    return {all.begin(), all.end()};
  }

  void ExpectSameWeights(const std::string& one, const std::string& other) {
    const auto expected = Archive(one), start = Archive("start.npz");
    for (const auto& [name, tensor] : Archive(other)) {
      EXPECT_FALSE(tensor == start.at(name)) << name;
      EXPECT_THAT(tensor.ToVector<double>(),
                  testing::Pointwise(testing::DoubleNear(1e-9),
                                     expected.at(name).ToVector<double>()))
          << name << " with " << launcher_;
    }
  }

  void ExpectAsOneProcess(const std::string& flags,
                          std::initializer_list<int> counts = {3}) {
    SCOPED_TRACE(flags);
    UseRanks(1);
    Doppio(Train(flags + " --steps 12 --output one.npz --log one.csv"));
    for (const int count : counts) {
      UseRanks(count);
      EXPECT_THAT(Doppio(Train(flags + " --steps 12 --output all.npz --log "
                                       "log-RANK.csv")),
                  Not(HasSubstr("will differ")));
      ExpectSameWeights("one.npz", "all.npz");
      EXPECT_FALSE(std::filesystem::exists(folder_ / "log-1.csv"));
      const Tensor one = ReadTensor(folder_ / "one.csv"),
                   all = ReadTensor(folder_ / "log-0.csv");
      ASSERT_EQ(one.shape(), all.shape());
      for (int64_t i = 0; i < one.size(); ++i) {
        if (i % one.shape()[1] == 2) continue;  // The seconds.
        EXPECT_NEAR(one.data<float>()[i], all.data<float>()[i], 1e-5);
      }
    }
  }

  pid_t ProcessOf(int rank) const {
    return std::stoi(Read(fmt::format("pid-{}", rank)));
  }
  int64_t StepsIn(const std::string& checkpoint) const {
    return *Archive(checkpoint).at("doppio/step").data<int64_t>();
  }
};

TEST_F(Job, CollectivesGiveEachRankTheWhole) {
  folder_.Put("net.pbtxt", R"(
    op { type: "CreateCommonWorld" output: "world" arg { name: "size" i: 3 } }
    op { type: "Allreduce" input: ["world", "x"] output: "sum" }
    op { type: "Broadcast" input: ["world", "x"] output: "x" arg { name: "root" i: 1 } }
    op { type: "Allgather" input: ["world", "rows"] output: "rows" })");
  for (int r = 0; r < 3; ++r) {
    WriteTensors(folder_ / fmt::format("in-{}.npz", r),
                 {{"x", Tensor::Of<float>({2}, {1.0f + r, 10.0f * r})},
                  {"rows", Tensor::Of<int32_t>({r}, std::vector(r, r))}});
  }
  const std::string run =
      "run net.pbtxt --input in-RANK.npz --fetch sum,x,rows --output "
      "out-RANK.npz";
  UseRanks(3, "tcp");
  Doppio(run);
  for (int r = 0; r < 3; ++r) {
    const auto out = Archive(fmt::format("out-{}.npz", r));
    EXPECT_THAT(out.at("sum").ToVector<float>(), ElementsAre(6, 30));
    EXPECT_THAT(out.at("x").ToVector<float>(), ElementsAre(2, 10));
    EXPECT_THAT(out.at("rows").ToVector<int32_t>(), ElementsAre(1, 2, 2));
  }
  WriteTensors(folder_ / "in-2.npz", {{"x", Tensor()}, {"rows", Tensor()}});
  EXPECT_THAT(Doppio(run, 1),
              HasSubstr("float32 [2] on rank 0, but float32 [0] on rank 2"));
}

TEST_F(Job, FirstOrderOptimizersGiveTheWeightsOfOneProcess) {
  ExpectAsOneProcess("--fetch accuracy --validation data.npz", {2, 3});
  ExpectAsOneProcess("--optimizer adagrad");
  ExpectAsOneProcess(
      "--optimizer sgd --momentum 0.9 --clip 0.1 --weight-decay 0.1");
}

TEST_F(Job, SoDoesKfac) {
  ExpectAsOneProcess("--optimizer kfac", {2, 3});
  for (const std::string flags :
       {"--curvature sampled", "--curvature exact", "--curvature empirical",
        // With less damping, this run magnifies rounding a million times.
        "--adapt damping,rate --damping 0.1"})
    ExpectAsOneProcess("--optimizer kfac " + flags);
}

TEST_F(Job, SoDoSumsWeightedMeansAndFunctionsOfThem) {
  SetLoss(R"(
    op { type: "SoftmaxWithLoss" input: ["z", "label", "weight"] output: ["p", "mean"] }
    op { type: "SumSqrElements" input: "h" output: "sum" }
    op { type: "SumSqrElements" input: "w" output: "penalty" }
    op { type: "Formula" input: ["mean", "sum", "penalty"] output: "loss"
         arg { name: "formula" s: "a, b, c -> a + sqrt(b) + 0.1 * c" } })");
  ExpectAsOneProcess("--optimizer sgd --fetch mean,sum", {2, 3});
}

TEST_F(Job, SoDoTotalsThatAreVectorsOrCounts) {
  SetLoss(R"(
    op { type: "ReduceFrontMean" input: "z" output: "centre" }
    op { type: "SumSqrElements" input: "centre" output: "u" }
    op { type: "MatMul" input: ["z", "h"] output: "moments" arg { name: "trans_a" i: 1 } }
    op { type: "AveragedLoss" input: "moments" output: "v" }
    op { type: "Shape" input: "z" output: "rows" arg { name: "axes" ints: 0 } }
    op { type: "CastLike" input: ["rows", "v"] output: "n" }
    op { type: "Formula" input: ["u", "v", "n"] output: "loss"
         arg { name: "formula" s: "u, v, n -> v / (n + 1) + u" } })");
  ExpectAsOneProcess("--optimizer sgd --fetch u,v,n");
}

TEST_F(Job, SoDoMeansThatFeedTheRowsOrCountSomeOfThem) {
  SetLoss(R"(
    op { type: "ReduceFrontMean" input: "z" output: "centre" }
    op { type: "Formula" input: ["z", "centre"] output: "errors"
         arg { name: "formula" s: "z, c -> pow(z - c, 4) + exp(c) * z" } }
    op { type: "Cast" input: "weight" output: "mask" arg { name: "to" s: "bool" } }
    op { type: "BooleanMask" input: ["errors", "mask"] output: "some" }
    op { type: "AveragedLoss" input: "some" output: "loss" })");
  ExpectAsOneProcess("--optimizer sgd");
}

TEST_F(Job, RefusesWhatIsNoSumOrMeanOfRows) {
  UseRanks(2);
  SetLoss(R"(
    op { type: "ReduceFrontMax" input: "z" output: "top" }
    op { type: "SumElements" input: "top" output: "loss" })");
  EXPECT_THAT(Doppio(Train(""), 1),
              HasSubstr("top: it combines the batch's rows"));
  SetLoss(R"(
    op { type: "MatMul" input: ["z", "z"] output: "pairs" arg { name: "trans_b" i: 1 } }
    op { type: "SumElements" input: "pairs" output: "loss" })");
  EXPECT_THAT(Doppio(Train(""), 1),
              HasSubstr("pairs: it pairs the batch's rows"));
}

TEST_F(Job, RefusesLbfgs) {
  UseRanks(2);
  EXPECT_THAT(Doppio(Train("--optimizer lbfgs"), 1),
              HasSubstr("L-BFGS runs on one machine"));
}

TEST_F(Job, SaysWhenRowsDependOnOneAnother) {
  SetLoss(R"(
    op { type: "Transpose" input: "z" output: "columns" }
    op { type: "Softmax" input: "columns" output: "shares" }
    op { type: "SumSqrElements" input: "shares" output: "loss" })");
  UseRanks(2);
  const std::string printed = Doppio(Train(""));
  EXPECT_THAT(printed, HasSubstr("will differ from those of one pass"));
  EXPECT_THAT(printed, Not(HasSubstr("\033["))) << "a file gets plain lines";
}

TEST_F(Job, EndsWhenARankDiesAndGoesOnWithAnyNumber) {
  const std::string flags = "--optimizer kfac --lr 0.001 --report 4 ";
  const std::string resumed = flags + "--checkpoint c.npz --resume ";
  UseRanks(3);
  const pid_t job = Start(Train(resumed + "--steps 1000000000"));
  WaitUntilItPrints("step 8");
  kill(ProcessOf(1), SIGKILL);
  Finish(job, 128 + SIGKILL);
  const int64_t steps = StepsIn("c.npz");
  UseRanks(2);
  Doppio(Train(resumed + fmt::format("--steps {}", steps + 3)));
  UseRanks(1);
  const std::string end = fmt::format("--steps {} --output ", steps + 6);
  Doppio(Train(resumed + end + "resumed.npz"));
  Doppio(Train(flags + end + "whole.npz"));
  ExpectSameWeights("whole.npz", "resumed.npz");
}

TEST_F(Job, ASignalToOneRankSavesAndStopsAll) {
  UseRanks(2);
  const pid_t job =
      Start(Train("--checkpoint c.npz --steps 1000000000 --report 1000000000"));
  WaitUntilItPrints("table");
  kill(ProcessOf(1), SIGTERM);
  const std::string printed = Finish(job, 1);
  EXPECT_THAT(printed, HasSubstr(fmt::format("stopped after step {} of",
                                             StepsIn("c.npz"))));
}

TEST_F(Job, NamesAFaultInOneRanksRows) {
  NamedTensors data = ReadTensors(folder_ / "data.npz");
  data[0].second.data<double>()[0] = NAN;
  WriteTensors(folder_ / "data.npz", data);
  UseRanks(3);
  EXPECT_THAT(Doppio(Train(""), 1), HasSubstr("\"x\" holds NaN"));
}

TEST_F(Job, EachRankRefusesDataOfAnotherLength) {
  for (const int r : {0, 1}) {
    WriteTensors(folder_ / fmt::format("data-{}.npz", r),
                 {{"x", Numbers({16 + 14 * r, 1, 3, 3}, 1)},
                  {"word", Numbers({16 + 14 * r}, 2, 9)},
                  {"label", Numbers({16 + 14 * r}, 3, 4)}});
  }
  UseRanks(2);
  // Left to itself, mpirun may end one rank before it has printed.
  folder_.Put("rank.sh", R"(
    program=$1 && shift
    "$program" $(echo "$@" | sed s/RANK/$OMPI_COMM_WORLD_RANK/g) 2>error-$OMPI_COMM_WORLD_RANK
    until [ -s error-0 ] && [ -s error-1 ]; do sleep 0.01; done
    exit 1)");
  Doppio(
      "train net.pbtxt --data data-RANK.npz --params start.npz --loss loss "
      "--batch 7",
      1);
  for (const char* file : {"error-0", "error-1"})
    EXPECT_THAT(Read(file),
                HasSubstr("rows is 16 on rank 0, but 30 on rank 1"));
}

// It starts two copies of itself, which act as hosts.
TEST_F(Job, IsTheHostsIfThatHasCalledMpiInit) {
  if (!std::getenv("DOPPIO_TEST_IS_HOST")) {
    UseRanks(2);
    folder_.Put(
        "rank.sh",
        fmt::format("DOPPIO_TEST_IS_HOST=1 exec '{}' "
                    "--gtest_color=no --gtest_filter=Job.IsTheHosts*",
                    std::filesystem::canonical("/proc/self/exe").string()));
    EXPECT_THAT(Doppio(""), HasSubstr("PASSED  ] 1 test"));
    return;
  }
  void* mpi =
      dlopen(DOPPIO_BINARY_DIR "/libdoppio_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  ASSERT_TRUE(mpi);
  reinterpret_cast<int (*)(int*, char***)>(dlsym(mpi, "MPI_Init"))(nullptr,
                                                                   nullptr);
  // As under a launcher whose variables Doppio does not know.
  unsetenv("OMPI_COMM_WORLD_SIZE");
  EXPECT_EQ(JobSize(), 2);
  reinterpret_cast<int (*)()>(dlsym(mpi, "MPI_Finalize"))();
}

}  // namespace
}  // namespace doppio
