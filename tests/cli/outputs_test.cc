// No command destroys what it reads, or ignores what it is given.

#include <filesystem>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class FileFlags : public ProgramTest {
 protected:
  FileFlags() {
    folder_.Put("net.pbtxt", R"(
      op { type: "Dense" input: ["x", "w"] output: "y" }
      op { type: "SumSqrElements" input: "y" output: "loss" })");
    folder_.Put("init.pbtxt", R"(
      op { type: "XavierFill" output: "w" arg { name: "shape" ints: [2, 1] } }
      op { type: "ConstantFill" output: "x" arg { name: "shape" ints: [1, 2] } })");
    folder_.Put("x.csv", "1,2\n3,4\n");
    WriteTensors(folder_ / "d.npz", {{"x", ReadTensor(folder_ / "x.csv")}});
    WriteTensors(folder_ / "w.npz",
                 {{"w", Tensor::Of<float>({2, 1}, {1, 10})}});
  }

  void ExpectKept(const std::string& file, const std::string& command) const {
    const std::string before = Read(file);
    EXPECT_THAT(Doppio(command, 1),
                AllOf(HasSubstr("would replace"), HasSubstr(file)));
    EXPECT_EQ(Read(file), before) << command;
  }

  const std::string run_ = "run net.pbtxt --params w.npz --input d.npz ";
  const std::string train_ = "train net.pbtxt --params w.npz --loss loss ";
};

TEST_F(FileFlags, NoOutputReplacesAnInput) {
  ExpectKept("w.npz", run_ + "--output w.npz");
  ExpectKept("d.npz", run_ + "--output d.npz");
  ExpectKept("d.npz", "op Relu --input d.npz --output d.npz");
  ExpectKept("d.npz", train_ + "--data d.npz --output d.npz");
  ExpectKept("d.npz",
             train_ + "--data x.csv --validation d.npz --output d.npz");
  ExpectKept("x.csv", train_ + "--data x=x.csv --log x.csv");
  ExpectKept("net.pbtxt", "bench net.pbtxt --trace net.pbtxt");
  ExpectKept("init.pbtxt",
             "tag net.pbtxt --init init.pbtxt --loss loss --output init.pbtxt");
  ExpectKept("d.npz",
             "compress net.pbtxt --params w.npz --input d.npz --ranks 1 "
             "--output tt.pbtxt --output-params d.npz");
  ExpectKept("w.npz",
             "compress net.pbtxt --params w.npz --ranks 1 --output tt.pbtxt "
             "--output-params w.npz");
}

TEST_F(FileFlags, NorByAnotherName) {
  std::filesystem::create_directory(folder_ / "sub");
  std::filesystem::create_symlink("../d.npz", folder_ / "sub/soft.npz");
  std::filesystem::create_hard_link(folder_ / "d.npz", folder_ / "hard.npz");
  for (const char* path : {"sub/../d.npz", "sub/soft.npz", "hard.npz"})
    ExpectKept("d.npz", run_ + "--output " + path);
}

TEST_F(FileFlags, NorACheckpointOrAnotherOutput) {
  const std::string train = train_ + "--data d.npz --checkpoint c.npz ";
  std::filesystem::create_symlink("c.npz", folder_ / "dangling.npz");
  for (const char* path : {"./c.npz", "dangling.npz"}) {
    EXPECT_THAT(Doppio(train + "--output " + path, 1),
                HasSubstr("which is --checkpoint"));
  }
  Doppio(train);
  ExpectKept("c.npz", train + "--resume --output c.npz");
  ExpectKept("c.npz",
             "train net.pbtxt --params c.npz --loss loss --data d.npz "
             "--output c.npz");
}

TEST_F(FileFlags, NorTheExternalDataOfAModel) {
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2),
                       static_cast<char>(bytes.size())} +
           bytes;
  };
  // model.graph.initializer.external_data = {key, value}
  folder_.Put(
      "m.onnx",
      field(7, field(5, field(13, field(1, "location") + field(2, "w.npz")))));
  ExpectKept("w.npz", "convert m.onnx --output m.pbtxt --output-params w.npz");
}

TEST_F(FileFlags, ANetOrWeightsMayReplaceTheirEarlierVersion) {
  const std::string weights = Read("w.npz");
  Doppio(train_ + "--data d.npz --output w.npz");
  EXPECT_NE(Read("w.npz"), weights);
  folder_.Put("step.pbtxt", R"(op { type: "Sign" input: "w" output: "w" })");
  Doppio("run step.pbtxt --params w.npz --fetch w --output w.npz");
  EXPECT_THAT(ReadTensors(folder_ / "w.npz").at(0).second.ToVector<float>(),
              ElementsAre(1, 1));
  folder_.Put("tt.pbtxt", Read("net.pbtxt"));
  Doppio(
      "compress tt.pbtxt --params w.npz --ranks 1 --output tt.pbtxt "
      "--output-params w.npz");
  Doppio("run tt.pbtxt --params w.npz --input d.npz");
  Doppio("convert net.pbtxt --output net.pbtxt");
  Doppio("grad net.pbtxt --of loss --wrt w --output net.pbtxt");
  EXPECT_THAT(Read("net.pbtxt"), HasSubstr("w_grad"));
}

TEST_F(FileFlags, EveryOutputIsTriedBeforeTraining) {
  for (const auto& [flag, name] : {std::pair("output", "o.npz"),
                                   {"checkpoint", "c.npz"},
                                   {"log", "l.csv"},
                                   {"plot", "p.svg"}}) {
    std::filesystem::create_directory(folder_ / name);
    for (const std::string& path :
         {std::string(name), "no/" + folder_ / name}) {
      EXPECT_THAT(
          Doppio(fmt::format("{} --data d.npz --{} {}", train_, flag, path), 1),
          AllOf(HasSubstr(path), Not(HasSubstr("Training"))));
    }
  }
}

TEST_F(FileFlags, AFileThatTheNetHasNoUseForIsRefused) {
  WriteTensors(folder_ / "other.npz", {{"weight", Tensor::Scalar(1.0F)},
                                       {"bias", Tensor::Scalar(1.0F)}});
  for (const std::string command :
       {"run", "bench", "summary", "check", "train --loss loss --data x.csv"}) {
    const std::string start = command + " net.pbtxt --init init.pbtxt ";
    EXPECT_THAT(Doppio(start + "--params w.npz,other.npz", 1),
                AllOf(HasSubstr("other.npz"), HasSubstr("weight, bias")));
    EXPECT_THAT(Doppio(start + "--input X=x.csv", 1),
                AllOf(HasSubstr("\"X\""), HasSubstr("did you mean \"x\"")));
  }
  // The net would overwrite it unread.
  EXPECT_THAT(Doppio("run net.pbtxt --init init.pbtxt --input y=x.csv", 1),
              HasSubstr("\"y\""));
  EXPECT_THAT(
      Doppio("train net.pbtxt --init init.pbtxt --loss loss --data X=x.csv", 1),
      HasSubstr("\"X\""));
}

TEST_F(FileFlags, EmptyFilesSpareNamesAndIndirectUsesAreValid) {
  WriteTensors(folder_ / "empty.npz", {});
  WriteTensors(folder_ / "spare.npz", {{"w", Tensor::Of<float>({2, 1}, {1, 1})},
                                       {"spare", Tensor::Scalar(1.0F)}});
  EXPECT_THAT(
      Doppio("run net.pbtxt --params empty.npz,spare.npz --input x.csv"),
      HasSubstr("58"));
  folder_.Put("from_seed.pbtxt", R"(
    op { type: "Transpose" input: "row" output: "w" }
    op { type: "GT" input: ["limit", "limit"] output: "c" })");
  folder_.Put("branch.pbtxt", R"(
    op { type: "If" input: "c" arg { name: "then_net" n {} }
         arg { name: "else_net" n { op { type: "Dense" input: ["x", "w"] output: "y" } } } })");
  folder_.Put("row.csv", "10,100\n");
  WriteTensor(folder_ / "limit.npy", Tensor::Scalar(1.0F));
  EXPECT_THAT(Doppio("run branch.pbtxt --init from_seed.pbtxt --params row.csv "
                     "--input x.csv,limit.npy --fetch y"),
              HasSubstr("430"));
}

}  // namespace
}  // namespace doppio
