#include <sys/resource.h>

#include <filesystem>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class PredictCommand : public ProgramTest {
 protected:
  PredictCommand() {
    folder_.Put("net.pbtxt", R"(
      op { type: "Dropout" input: "x" output: "kept" arg { name: "is_test" i: 0 } }
      op { type: "Mul" input: ["kept", "w"] output: "y" }
      op { type: "ReduceMean" input: "y" output: "mean"
           arg { name: "axes" ints: 0 } arg { name: "keepdims" i: 0 } }
      op { type: "SoftmaxWithLoss" input: ["y", "label"] output: ["p", "loss"] })");
    WriteTensors(folder_ / "w.npz", {{"w", Tensor::Of<float>({2}, {2, -1})}});
    WriteTensor(folder_ / "x.npy", x_);
    WriteTensors(folder_ / "all.npz",
                 {{"x", x_},
                  {"label", Tensor::Of<int64_t>({5}, {0, 1, 1, 0, 1})},
                  {"spare", Tensor::Scalar(1.0)}});
  }
  std::string Run(const std::string& flags, int status = 0) const {
    return Doppio("predict net.pbtxt --params w.npz --threads 1 " + flags,
                  status);
  }

  const Tensor x_ = Tensor::Of<float>({5, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 0.1, 1});
  const Tensor y_ =
      Tensor::Of<float>({5, 2}, {2, -2, 6, -4, 10, -6, 14, -8, 0.2, -1});
  const std::string csv_ = "y_0,y_1\n2,-2\n6,-4\n10,-6\n14,-8\n0.2,-1\n";
};

TEST_F(PredictCommand, JoinsBatchesOfAnySizeInEachFormat) {
  for (const std::string batch : {"1", "2", "5", "64"}) {
    const std::string flags = "--data all.npz --fetch y --batch " + batch;
    EXPECT_EQ(Run(flags), csv_);
    Run(flags + " --output y.npy");
    EXPECT_TRUE(ReadTensor(folder_ / "y.npy") == y_);
    Run(flags + " --output y.npz");
    EXPECT_TRUE(ReadTensors(folder_ / "y.npz") == NamedTensors({{"y", y_}}));
  }
  Run("--data x.npy --fetch y --output y.csv");
  EXPECT_EQ(Read("y.csv"), csv_);
  Run("--data all.npz --fetch y --id label --output y.tsv");
  EXPECT_THAT(Read("y.tsv"), HasSubstr("label\ty_0\ty_1\n0\t2\t-2\n1\t6\t"));
  EXPECT_THAT(Run("--data x.npy --fetch y,p --output y.npy", 1),
              HasSubstr("can hold one tensor"));
  EXPECT_THAT(Run("--data x.npy --fetch y --output y.json", 1),
              HasSubstr("must end in .csv"));
}

TEST_F(PredictCommand, NeedsLabelsOnlyForTheLoss) {
  EXPECT_THAT(Run("--data x.npy", 1),
              AllOf(HasSubstr("\"label\""), HasSubstr("--fetch")));
  EXPECT_THAT(Run("--data x.npy --fetch p"), HasSubstr("p_0,p_1\n0.98"));
  EXPECT_THAT(Run("--data xx=x.npy --fetch y", 1),
              HasSubstr("did you mean \"xx\"?"));
  EXPECT_THAT(Run("--data x.npy --fetch maen", 1),
              HasSubstr("did you mean \"mean\"?"));
}

TEST_F(PredictCommand, RefusesAnOutputWithoutRows) {
  EXPECT_THAT(Run("--data all.npz", 1),
              AllOf(HasSubstr("\"loss\" is []"), HasSubstr("--fetch")));
  // Its two columns are as many as the rows of each batch.
  folder_.Put("x.csv", "1,2\n3,4\n5,6\n7,8\n");
  EXPECT_THAT(Run("--data x.csv --fetch mean --batch 2", 1),
              HasSubstr("\"mean\" is [2] for a batch of 3"));
}

TEST_F(PredictCommand, FillsUpTheBatchesOfAModelWithAFixedSize) {
  for (const int size : {1, 3, 8}) {
    const std::string net = fmt::format(R"(
      op {{ type: "Reshape" input: "x" output: "r" arg {{ name: "shape" ints: [{}, 2] }} }}
      op {{ type: "Mul" input: ["r", "w"] output: "y" }})",
                                        size);
    folder_.Put("net.pbtxt", net);
    EXPECT_EQ(Run(fmt::format("--data x.npy --batch {}", size)), csv_);
    folder_.Put("net.pbtxt", net + fmt::format(R"(
      declaration {{ name: "x" data_type: FLOAT dims: [{}, 2] }})",
                                               size));
    EXPECT_EQ(Run("--data x.npy"), csv_);
  }
}

TEST_F(PredictCommand, LeavesFilesAsTheyWereIfItFails) {
  folder_.Put("net.pbtxt",
              R"(op { type: "Gather" input: ["w", "i"] output: "y" })");
  folder_.Put("t.csv", "i\n0\n1\n1\n0\n2\n");
  folder_.Put("y.csv", "old");
  EXPECT_THAT(Run("--data t.csv --batch 2 --output y.csv", 1),
              HasSubstr("doppio: rows 5 to 5: "));
  EXPECT_THAT(Run("--data 'i=t.csv[i]' --output t.csv", 1),
              HasSubstr("would replace"));
  WriteTensor(folder_ / "i.npy", Tensor::Zeros(DType::kInt32, {20000}));
  launcher_ = "prlimit --fsize=1000";
  EXPECT_THAT(Run("--data i.npy --output y.csv", 1),
              HasSubstr("y.csv: cannot write the file"));
  EXPECT_EQ(Read("y.csv"), "old");
}

TEST_F(PredictCommand, DoesNotHoldTheDataInMemory) {
  folder_.Put("net.pbtxt", R"(op { type: "Relu" input: "x" output: "y" })");
  // AddressSanitizer would hold on to what is freed.
  launcher_ = "env ASAN_OPTIONS=quarantine_size_mb=0";
  const auto peak_megabytes = [&](int64_t rows) {
    // A spawned process starts with this one's peak, so the file is sparse.
    std::string header = fmt::format(
        "{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, 256)}}", rows);
    header.resize(118, ' ');
    std::filesystem::resize_file(
        folder_.Put("x.npy", std::string("\x93NUMPY\1\0\x76\0", 10) + header),
        128 + rows * 1024);
    rusage usage = {};
    int status = -1;
    wait4(Start("predict net.pbtxt --data x.npy --output y.npy --threads 1"),
          &status, 0, &usage);
    EXPECT_EQ(status, 0) << Read("printed");
    return usage.ru_maxrss / 1024;
  };
  EXPECT_LT(peak_megabytes(96 << 10), peak_megabytes(64) + 40);
}

TEST_F(PredictCommand, PassesIdsThroughAndKeepsFormulasAsText) {
  folder_.Put("t.csv",
              "a;b;ID;\"key, 2\"\n1;2;007;12345678901234567890123\n"
              "3;4;-5;\"x\n\"\"y\"\"\"\n5;6;=1+1;@a\n7;8;-x;\" \tb\"\n");
  EXPECT_EQ(Run("--data 'x=t.csv[a,b]' --fetch y"),
            "ID,y_0,y_1\n007,2,-2\n-5,6,-4\n'=1+1,10,-6\n'-x,14,-8\n");
  Run("--data t.csv --fetch y --id '\"key, 2\",ID' --batch 3 --output y.csv");
  EXPECT_EQ(Read("y.csv"),
            "ID,\"key, 2\",y_0,y_1\n007,12345678901234567890123,2,-2\n"
            "-5,\"x\n\"\"y\"\"\",6,-4\n'=1+1,'@a,10,-6\n'-x,\" \tb\",14,-8\n");
  EXPECT_THAT(Run("--data 'x=t.csv[a,b]' --fetch y --id id", 1),
              HasSubstr("did you mean \"ID\"?"));
  EXPECT_THAT(Run("--data 'x=t.csv[a,b]' --fetch y --id ID --output y.npz", 1),
              HasSubstr("cannot hold"));
  Run("--data 'x=t.csv[a,b]' --fetch y --output y.npz");
  folder_.Put("net.pbtxt",
              R"(op { type: "Mul" input: ["a", "w"] output: "=y" })");
  EXPECT_THAT(Run("--data t.csv"), HasSubstr("ID,'=y_0,'=y_1\n007,2,-1\n"));
}

TEST_F(PredictCommand, GivesColumnsTheTypesThatTheNetNeeds) {
  folder_.Put("t.csv",
              "i,n,m,big,x\n1,1,2,9007199254740993,0.12345678901234568\n"
              "0,2,8,3,1\n");
  const auto run = [&](const std::string& net) {
    folder_.Put("net.pbtxt", net);
    return Doppio("predict net.pbtxt --data t.csv --threads 1");
  };
  EXPECT_EQ(run(R"(op { type: "Copy" input: "x" output: "y" })"),
            "y\n0.12345678901234568\n1\n");
  EXPECT_EQ(run(R"(op { type: "Copy" input: "big" output: "y" })"),
            "y\n9007199254740993\n3\n");
  EXPECT_EQ(run(R"(op { type: "Div" input: ["n", "m"] output: "y" })"),
            "y\n0.5\n0.25\n");
  EXPECT_EQ(run(R"(op { type: "Div" input: ["n", "x"] output: "y" }
                   declaration { name: "x" data_type: FLOAT dims: -1 })"),
            "y\n8.1\n2\n");
  // Indices are integers, and the sum must not broadcast to [2, 2].
  folder_.Put("net.pbtxt", R"(
    op { type: "Gather" input: ["w", "i"] output: "row" }
    op { type: "Add" input: ["row", "n"] output: "y" })");
  EXPECT_EQ(Run("--data t.csv"), "y\n0\n4\n");
}

}  // namespace
}  // namespace doppio
