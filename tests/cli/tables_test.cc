// Training on tables, predicting from them, and keeping the best weights.

#include <map>

#include "doppio/tests/cli/program.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Tables : public ProgramTest {
 protected:
  Tables() {
    folder_.Put("net.pbtxt",
                R"(op { type: "FC" input: ["x", "w", "b"] output: "s" })");
    SetOutputs(3);
    folder_.Put(
        "t.csv",
        "id,a,kind,\"b, cm\"\n01,2,pear,0\n02,-2,=fig,0\n03,0,\"a, b\",2\n"
        "04,3,pear,1\n05,-3,=fig,-1\n06,0,\"a, b\",3\n");
    // Another order, no labels, and a column that training did not have.
    folder_.Put("new.csv",
                "\"b, cm\";note;a;id\n0;x;2,5;007\n2,5;y;0;008\n"
                "0;z;-2,5;009\n");
  }
  void SetOutputs(int count) const {
    WriteTensors(folder_ / "zero.npz",
                 {{"w", Tensor::Zeros(DType::kFloat32, {count, 2})},
                  {"b", Tensor::Zeros(DType::kFloat32, {count})}});
  }
  std::string Train(const std::string& flags, int status = 0) const {
    return Doppio(fmt::format("train net.pbtxt --params {} --loss '{}' --lr "
                              "0.2 --threads 1 {}",
                              start_, loss_, flags),
                  status);
  }
  void ExpectRightKinds(const std::string& model) const {
    EXPECT_THAT(Doppio("predict --threads 1 --data new.csv " + model),
                AllOf(StartsWith("id,kind,"), HasSubstr("\n007,pear,"),
                      HasSubstr("\n008,\"a, b\","), HasSubstr("\n009,'=fig,")));
  }
  std::string NotesIn(const std::string& file) const {
    const NamedTensors all = ReadTensors(folder_ / file);
    const auto text = std::map(all.begin(), all.end())
                          .at("doppio/classes/kind")
                          .ToVector<uint8_t>();
    return {text.begin(), text.end()};
  }

  std::string loss_ = "cross_entropy(s, kind)", start_ = "zero.npz";
};

TEST_F(Tables, ColumnsAndClassesTravelWithTheModel) {
  EXPECT_THAT(
      Train("--data t.csv --epochs 20 --output w.npz --checkpoint c.npz"),
      AllOf(HasSubstr("\"x\" takes a, b, cm from t.csv"),
            HasSubstr("with 3 classes: =fig, a, b, pear")));
  ExpectRightKinds("net.pbtxt --params w.npz");
  ExpectRightKinds("net.pbtxt --params c.npz");
  EXPECT_THAT(Doppio("predict net.pbtxt --params w.npz --data t.csv"),
              StartsWith("id,kind,s_=fig,\"s_a, b\",s_pear\n01,pear,"));
  Train(
      "--data 'x=t.csv[a,\"b, cm\"],kind=t.csv[kind]' --epochs 20 "
      "--output tuned.onnx");
  ExpectRightKinds("tuned.onnx");
  folder_.Put("new.csv", "a,\"b, mc\"\n1,2\n");
  EXPECT_THAT(Doppio("predict tuned.onnx --data new.csv", 1),
              HasSubstr("there is no column \"b, cm\""));
}

TEST_F(Tables, ANetMayHoldItsOwnLoss) {
  folder_.Put("net.pbtxt", Read("net.pbtxt") + R"(
    op { type: "SoftmaxWithLoss" input: ["s", "kind"] output: ["p", "loss"] })");
  loss_ = "loss";
  // Its name is that of an input, of which it is not the whole.
  folder_.Put("kind.csv", Read("t.csv"));
  Train("--data kind.csv --epochs 20 --output w.npz");
  ExpectRightKinds("net.pbtxt --params w.npz --fetch p");
  EXPECT_THAT(Doppio("predict net.pbtxt --params w.npz --data new.csv", 1),
              AllOf(HasSubstr("\"kind\""), HasSubstr("--fetch")));
}

TEST_F(Tables, OneScoreDecidesBetweenTwoClasses) {
  SetOutputs(1);
  folder_.Put("t.csv", "a,b,sick\n0.1,0,yes\n-0.1,0,no\n");
  const std::string net = Read("net.pbtxt");
  for (const std::string score : {"s", "p"}) {
    if (score == "p")
      folder_.Put("net.pbtxt",
                  net + R"( op { type: "Sigmoid" input: "s" output: "p" })");
    loss_ = fmt::format("binary_cross_entropy({}, sick)", score);
    Train("--data t.csv --steps 1 --output w.npz");
    EXPECT_THAT(Doppio("predict net.pbtxt --params w.npz --data t.csv"),
                testing::MatchesRegex("sick,.\nyes,.*\nno,.*"));
  }
}

TEST_F(Tables, OneColumnOfASoftmaxDecidesAtOneHalf) {
  SetOutputs(2);
  folder_.Put("t.csv", "a,b,sick\n0.1,0,yes\n-0.1,0,no\n");
  folder_.Put("net.pbtxt", Read("net.pbtxt") + R"(
    op { type: "Softmax" input: "s" output: "both" }
    op { type: "Split" input: "both" output: ["q", "p"] })");
  loss_ = "binary_cross_entropy(p, sick)";
  Train("--data t.csv --steps 1 --output w.npz");
  EXPECT_THAT(Doppio("predict net.pbtxt --params w.npz --data t.csv --fetch p"),
              testing::MatchesRegex("sick,p\nyes,.*\nno,.*"));
}

TEST_F(Tables, KnownClassesKeepTheirNumbers) {
  SetOutputs(4);
  Train("--data t.csv --output w.npz");
  folder_.Put("more.csv", "kind,\"b, cm\",a\npear,0,1\napple,1,1\n");
  start_ = "w.npz";
  Train("--data more.csv --output more.npz");
  EXPECT_THAT(NotesIn("more.npz"),
              HasSubstr(R"(["=fig","a, b","pear","apple"])"));
}

TEST_F(Tables, NewLabelsOrANewLayerEndTheOldClasses) {
  Train("--data t.csv --output w.npz");
  start_ = "w.npz";
  folder_.Put("more.csv", "kind,\"b, cm\",a\nplum,0,1\napple,1,1\n");
  Train("--data more.csv --classes 2 --output more.npz");
  EXPECT_THAT(NotesIn("more.npz"), HasSubstr(R"(["apple","plum"])"));

  folder_.Put("more.csv", "size,\"b, cm\",a\nS,0,1\nM,1,1\nL,2,2\n");
  loss_ = "cross_entropy(s, size)";
  Train("--data more.csv --output more.npz");
  EXPECT_THAT(Doppio("predict net.pbtxt --params more.npz --data new.csv"),
              StartsWith("id,size,s_L,"));
}

TEST_F(Tables, TextIsNoTargetOfADistance) {
  SetOutputs(1);
  folder_.Put("t.csv", "a,b,price\n1,0,$10\n2,0,$9\n");
  loss_ = "mse(s, price)";
  EXPECT_THAT(Train("--data t.csv", 1),
              HasSubstr("the column \"price\" is text: $10, $9"));
}

TEST_F(Tables, AReportIsAMeanOverTheLabelsThatCount) {
  // With zero weights the first class wins: for one of the four that count.
  folder_.Put("t.csv",
              "a,b,kind\n0,0,0\n0,0,-100\n0,0,-100\n0,0,1\n0,0,1\n0,0,2\n");
  for (const char* flags :
       {"--batch 1", "--batch 3", "--batch 4 --micro-batch 3"}) {
    EXPECT_THAT(Train(fmt::format(
                    "--data t.csv --validation t.csv --freeze b {}", flags)),
                HasSubstr("loss 1.099  accuracy 0.25  validation loss 1.099  "
                          "validation accuracy 0.25"));
  }
}

TEST_F(Tables, TheBestWeightsAreWrittenWhenARunDiverges) {
  SetOutputs(1);
  folder_.Put("t.csv", "a,b,y\n100,0,1\n0,100,1\n");
  loss_ = "mse(s, y)";
  const std::string flags = "--data t.csv --optimizer sgd ";
  EXPECT_THAT(Train(flags + "--epochs 99 --keep-best --output best.npz", 1),
              AllOf(HasSubstr("not finite"), HasSubstr("weights of step 1,")));
  Train(flags + "--epochs 1 --output first.npz");
  EXPECT_TRUE(Read("best.npz") == Read("first.npz"));
}

TEST_F(Tables, MistakesNameTheirCauseAndLine) {
  const std::string top = "a,\"b, cm\",kind\n1,2,pear\n1,2,pear\n";
  const auto refusal = [&](const std::string& row, const std::string& flags) {
    folder_.Put("bad.csv", top + row);
    return Train(flags + " bad.csv", 1);
  };
  EXPECT_THAT(
      refusal("1,2,paer", "--data t.csv --validation"),
      AllOf(HasSubstr("row 4, column 3 (kind): \"paer\" is not a class"),
            HasSubstr("did you mean \"pear\"?")));
  EXPECT_THAT(refusal("1,2,", "--data"),
              HasSubstr("row 4, column 3 (kind): the cell is empty"));
  EXPECT_THAT(refusal("1,2,NA", "--data"), HasSubstr("is a missing value"));
  Train("--data 'bad.csv,kind=bad.csv[kind]:text'");
  EXPECT_THAT(refusal("1,2,caf\xE9", "--data"), HasSubstr("is not UTF-8"));
  EXPECT_THAT(refusal("16777217,2,fig", "--data"),
              HasSubstr("float32 would change"));
  Train("--data 'bad.csv,x=bad.csv[:\"b, cm\"]:float32'");
  EXPECT_THAT(Train("--data t.csv --id di", 1),
              HasSubstr("did you mean \"id\"?"));
  loss_ = "cross_entropy(s, knid)";
  EXPECT_THAT(Train("--data t.csv", 1), HasSubstr("did you mean \"kind\"?"));
}

TEST_F(Tables, ASplitHoldsOutTheSameRowsOnResuming) {
  // The means of these powers of two tell which rows they are over.
  folder_.Put("net.pbtxt", Read("net.pbtxt") + R"(
    op { type: "ReduceMean" input: "bit" output: "mean" })");
  std::string table = "a,b,kind,bit\n";
  for (int i = 0; i < 8; ++i)
    table += fmt::format("{},1,{},{}\n", i, i % 3, 1 << i);
  folder_.Put("t.csv", table);
  const auto held_out = [&](const std::string& flags) {
    Train(
        "--data t.csv --validation-split 0.25 --batch 4 --fetch mean --log "
        "log.csv " +
        flags);
    const std::string log = Read("log.csv");
    double trained = 0, held = 0;
    EXPECT_EQ(
        std::sscanf(log.c_str() + log.rfind('\n', log.size() - 2),
                    "%*f,%*f,%*f,%*f,%*f,%lf,%*f,%*f,%lf", &trained, &held),
        2);
    EXPECT_NEAR(6 * trained + 2 * held, 255, 1e-4);
    return held;
  };
  const double first = held_out("--seed 5 --epochs 2 --checkpoint c.npz");
  EXPECT_EQ(
      held_out("--epochs 4 --checkpoint c.npz --resume --output resumed.npz"),
      first);
  held_out("--seed 5 --epochs 4 --output whole.npz");
  EXPECT_TRUE(Read("whole.npz") == Read("resumed.npz"));
  EXPECT_NE(held_out("--seed 6"), first);
  EXPECT_THAT(Train("--data t.csv --validation-split 0.01", 1),
              HasSubstr("leaves none"));
  EXPECT_THAT(Train("--data t.csv --validation-split 20", 1),
              HasSubstr("below 1"));
}

TEST_F(Tables, TheBestWeightsAndThePatienceSurviveResuming) {
  // One wrong label in four: confidence first helps, and then hurts.
  folder_.Put("v.csv",
              "a,\"b, cm\",kind\n2,0,pear\n2,0,pear\n2,0,pear\n2,0,=fig\n");
  const std::string data = "--data t.csv --validation v.csv ";
  EXPECT_THAT(
      Train(data + "--epochs 50 --patience 4 --output best.npz"),
      AllOf(HasSubstr("Stopping early"), HasSubstr("step 7 "),
            Not(HasSubstr("step 8 ")), HasSubstr("weights of step 3,")));
  Train(data + "--epochs 3 --output then.npz");
  EXPECT_TRUE(Read("best.npz") == Read("then.npz"));

  const std::string resume =
      data + "--checkpoint c.npz --resume --output w.npz ";
  Train(resume + "--epochs 5 --keep-best");
  EXPECT_TRUE(Read("w.npz") == Read("best.npz"));
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(Train(resume + "--epochs 50 --patience 4"),
                AllOf(HasSubstr("Stopping early"), Not(HasSubstr("step 8 "))));
    EXPECT_TRUE(Read("w.npz") == Read("best.npz"));
  }
  // The checkpoint has the last weights.
  Train(resume + "--epochs 8");
  Train(data + "--epochs 8 --output then.npz");
  EXPECT_TRUE(Read("w.npz") == Read("then.npz"));
  EXPECT_THAT(Train(resume + "--epochs 10 --keep-best --monitor max:loss"),
              AllOf(HasSubstr("start anew"), HasSubstr("weights of step 10,")));
  EXPECT_THAT(Train(data + "--keep-best --monitor acuracy", 1),
              HasSubstr("did you mean \"accuracy\"?"));
}

}  // namespace
}  // namespace doppio
