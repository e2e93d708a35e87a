// Scan, While and If, beyond their examples.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class ControlFlow : public testing::Test {
 protected:
  void Set(const char* name, double value) {
    ws_.Feed(name, Tensor::Scalar(value));
  }
  void SetAll(const char* name, const std::vector<double>& values) {
    ws_.Feed(name, Tensor::Of({std::ssize(values)}, values));
  }
  void SetFlag(const char* name, bool value) {
    ws_.Feed(name, Tensor::Scalar(value));
  }
  double Get(const char* name) const { return ws_.Get(name).data<double>()[0]; }
  std::vector<double> GetAll(const char* name) const {
    return ws_.Get(name).ToVector<double>();
  }
  // By way of text, as `doppio grad` stores it.
  static NetDef Backward(std::string_view net, const char* of,
                         const std::vector<GradientName>& wrt) {
    return ParseNet(NetAsText(WithBackwardPass(ParseNet(net), {{of}}, wrt)));
  }
  std::string Refusal(std::string_view net) {
    return ErrorOf([&] { ws_.Run(ParseNet(net)); });
  }

  Workspace ws_;
};

constexpr char kBranches[] = R"(
  op { type: "Negative" input: "x" output: "y" }
  op { type: "If" input: "c" arg { name: "then_net" n {
    op { type: "Sqr" input: "x" output: "y" } } } }
  op { type: "Add" input: ["y", "y"] output: "z" }
  external_output: "z")";

// Doubles x until it reaches the limit.
constexpr char kDoubling[] = R"(
  op { type: "While" input: "c"
    arg { name: "loop_net" n { op { type: "Copy" input: "twice" output: "x" } } }
    arg { name: "cond_net" n {
      op { type: "Add" input: ["x", "x"] output: "twice" }
      op { type: "LT" input: ["x", "limit"] output: "c" } } } })";

// y = h0 x[0] w x[1] w ...
std::string Product(int checkpoint_every = 0) {
  return fmt::format(R"(
    op {{ type: "Scan" input: ["h0", "x"] output: "y"
      arg {{ name: "num_carried" i: 1 }} arg {{ name: "checkpoint_every" i: {} }}
      arg {{ name: "body" n {{
        external_input: ["h", "row"] external_output: "h"
        op {{ type: "Mul" input: ["h", "row"] output: "h" }}
        op {{ type: "Mul" input: ["h", "w"] output: "h" }} }} }} }}
    external_output: "y")",
                     checkpoint_every);
}

TEST_F(ControlFlow, ABranchNotTakenLeavesABlobAsItWas) {
  Set("x", 3);
  Net net(ws_, Backward(kBranches, "z", {{"x"}}));
  for (const bool condition : {false, true, false, true}) {
    SetFlag("c", condition);
    net.Run();
    EXPECT_EQ(Get("z"), condition ? 18 : -6);
    EXPECT_EQ(Get("x_grad"), condition ? 12 : -2);
  }
  ws_.Feed("c", Tensor::Scalar(1));
  EXPECT_THAT(ErrorOf([&] { net.Run(); }), HasSubstr("one bool, got int32"));
}

TEST_F(ControlFlow, ABlobThatOneBranchAloneWritesLastsButHasNoGradient) {
  constexpr char kNet[] = R"(
    op { type: "If" input: "c" arg { name: "then_net" n {
      op { type: "Sqr" input: "x" output: "y" } } } }
    op { type: "Negative" input: "y" output: "z" }
    external_output: "z")";
  Net net(ws_, ParseNet(kNet));
  Set("x", 3);
  SetFlag("c", false);
  EXPECT_THAT(ErrorOf([&] { net.Run(); }), HasSubstr("\"y\""));
  SetFlag("c", true);
  net.Run();
  Set("x", 5);
  SetFlag("c", false);
  net.Run();
  EXPECT_EQ(Get("z"), -9);
  EXPECT_THAT(ErrorOf([&] { Backward(kNet, "z", {{"x"}}); }),
              HasSubstr("only one branch writes it"));
}

TEST_F(ControlFlow, AllThatCaffe2sNetsWriteIsKept) {
  Set("x", 3);
  SetFlag("c", true);
  ws_.Run(ParseNet(R"(
    op { type: "If" input: "c" arg { name: "then_net" n {
      op { type: "Sqr" input: "x" output: "square" }
      op { type: "Negative" input: "square" output: "y" } } } }
    op { type: "Negative" input: "x" output: "z" }
    external_output: "z")"));
  EXPECT_EQ(Get("square"), 9);
}

TEST_F(ControlFlow, ABranchNotTakenMayRefuseTheInputs) {
  SetAll("x", {1, 2, 3});
  SetAll("pair", {1, 2});
  constexpr char kNet[] = R"(
    op { type: "If" input: "c"
      arg { name: "then_net" n { op { type: "Add" input: ["x", "pair"] output: "y" } } }
      arg { name: "else_net" n { op { type: "Copy" input: "pair" output: "y" } } } })";
  SetFlag("c", false);
  ws_.Run(ParseNet(kNet));
  EXPECT_THAT(GetAll("y"), ElementsAre(1, 2));
  SetFlag("c", true);
  EXPECT_THAT(Refusal(kNet), HasSubstr("then_net: op 0 Add(x, pair) -> y"));
}

TEST_F(ControlFlow, PortsMayShareBlobsInAnyOrder) {
  const auto after = [&](const char* type, const char* bodies) {
    SetFlag("c", true);
    Set("a", 1);
    Set("b", 2);
    ws_.Run(ParseNet(fmt::format(
        R"(op {{ type: "{}" input: ["c", "a", "b", "a"] output: ["c", "b", "a"] {} }})",
        type, bodies)));
    return std::vector{Get("a"), Get("b")};
  };
  const std::string body = R"(n {
    external_input: ["p", "q", "r"] external_output: ["no", "sum", "r"]
    op { type: "GT" input: ["p", "p"] output: "no" }
    op { type: "Sum" input: ["p", "q", "r"] output: "sum" } })";
  EXPECT_THAT(after("If", fmt::format(R"(arg {{ name: "then_body" {0} }}
                                         arg {{ name: "else_body" {0} }})",
                                      body)
                              .c_str()),
              ElementsAre(1, 4));
  EXPECT_THAT(
      after("While", R"(arg { name: "num_carried" i: 3 } arg { name: "body" n {
    external_input: ["go", "p", "q", "r"] external_output: ["go", "sum", "p"]
    op { type: "Sum" input: ["p", "q", "r"] output: "sum" }
    op { type: "LT" input: ["p", "q"] output: "go" } } })"),
      ElementsAre(4, 6));
}

TEST_F(ControlFlow, ALoopInAChildLeavesTheParentAlone) {
  Set("x", 3);
  Set("limit", 40);
  SetFlag("c", false);
  Workspace child(&ws_);
  child.Run(ParseNet(kDoubling));
  EXPECT_EQ(child.Get("x").data<double>()[0], 48);
  EXPECT_EQ(Get("x"), 3);
}

TEST_F(ControlFlow, AWhileHasTheGradientOfTheStepsThatItTook) {
  Net net(ws_, Backward(kDoubling, "x", {{"x"}}));
  Set("limit", 40);
  for (const auto& [x, slope] : {std::pair(3, 16), {50, 1}, {1, 64}}) {
    Set("x", x);
    SetFlag("c", false);
    net.Run();
    EXPECT_EQ(Get("x"), x * slope);
    EXPECT_EQ(Get("x_grad"), slope);
  }
}

TEST_F(ControlFlow, AWhileMayGrowWhatItCarries) {
  constexpr char kNet[] = R"(
    op { type: "While" input: "c" arg { name: "loop_net" n {
      op { type: "Sqr" input: "x" output: "squares" }
      op { type: "Concat" input: ["x", "squares"] output: "x" arg { name: "axis" i: 0 } }
      op { type: "SumElements" input: "x" output: "sum" }
      op { type: "LT" input: ["sum", "limit"] output: "c" } } } })";
  const auto run = [&](const NetDef& net) {
    SetAll("x", {2});
    Set("limit", 10);
    SetFlag("c", true);
    ws_.Run(net);
  };
  run(ParseNet(kNet));
  EXPECT_THAT(GetAll("x"), ElementsAre(2, 4, 4, 16));
  EXPECT_THAT(ErrorOf([&] { run(Backward(kNet, "sum", {{"x"}})); }),
              HasSubstr("must be alike to be stacked"));
}

TEST_F(ControlFlow, ABranchInALoopSeesWhatTheLastStepLeft) {
  // The first step alone writes w in its branch; every step then triples it.
  Set("i", 0);
  Set("one", 1);
  Set("three", 3);
  SetFlag("c", true);
  ws_.Run(ParseNet(R"(
    op { type: "While" input: "c" arg { name: "loop_net" n {
      op { type: "LT" input: ["i", "one"] output: "first" }
      op { type: "If" input: "first" arg { name: "then_net" n {
        op { type: "Copy" input: "one" output: "w" } } } }
      op { type: "Mul" input: ["w", "three"] output: "w" }
      op { type: "Add" input: ["i", "one"] output: "i" }
      op { type: "LT" input: ["i", "three"] output: "c" } } } })"));
  EXPECT_EQ(Get("w"), 27);
}

TEST_F(ControlFlow, ABlobNeedExistOnlyIfABranchThatRunsReadsIt) {
  constexpr char kNet[] = R"(
    op { type: "If" input: "c" arg { name: "then_net" n {
      op { type: "Add" input: ["x", "bais"] output: "y" } } } }
    op { type: "Not" input: "c" output: "d" }
    op { type: "If" input: "d" arg { name: "then_net" n {
      op { type: "Negative" input: "x" output: "y" } } } })";
  Set("x", 3);
  Set("bias", 1);
  SetFlag("c", false);
  ws_.Run(ParseNet(kNet));
  EXPECT_EQ(Get("y"), -3);
  SetFlag("c", true);
  EXPECT_THAT(Refusal(kNet),
              HasSubstr("no blob \"bais\"; did you mean \"bias\""));
}

TEST_F(ControlFlow, NothingThatABodyWritesLastsToTheNextStep) {
  SetAll("x", {2, 3, 4});
  ws_.Feed("cs", Tensor::Of<bool>({3}, {true, false, true}));
  Set("o", -1);
  for (const char* inner :
       {R"(type: "If" input: "c" arg { name: "then_net" n {
             op { type: "Sqr" input: "r" output: "o" } } })",
        R"(type: "While" input: "c" arg { name: "loop_net" n {
             op { type: "Sqr" input: "r" output: "o" }
             op { type: "Not" input: "c" output: "c" } } })"}) {
    const std::string net = fmt::format(R"(
      op {{ type: "Scan" input: ["x", "cs"] output: "y" arg {{ name: "body" n {{
        external_input: ["r", "c"] external_output: "o" op {{ {} }} }} }} }})",
                                        inner);
    EXPECT_THAT(Refusal(net), HasSubstr("step 1: an If or a While has left"));
    EXPECT_THAT(ErrorOf([&] { Backward(net, "y", {{"x"}}); }),
                HasSubstr("give it a value earlier"));
    ws_.Run(Backward(net + R"(external_input: "o")", "y", {{"x"}}));
    EXPECT_THAT(GetAll("y"), ElementsAre(4, -1, 16));
    EXPECT_THAT(GetAll("x_grad"), ElementsAre(4, 0, 8));
  }
}

TEST_F(ControlFlow, WhatABackwardPassSavesMayDifferFromStepToStep) {
  // Each step multiplies h by w as often as it is told, and then drops some.
  const NetDef net = ParseNet(R"(
    op { type: "Scan" input: ["h", "counts"] output: "y" arg { name: "num_carried" i: 1 }
      arg { name: "body" n { external_input: ["h", "n"] external_output: "h"
        op { type: "Cast" input: "n" output: "go" arg { name: "to" i: 5 } }
        op { type: "If" input: "go" arg { name: "then_net" n {
          op { type: "Dropout" input: "h" output: "h" arg { name: "is_test" i: 0 } } } } }
        op { type: "While" input: "go" arg { name: "loop_net" n {
          op { type: "Mul" input: ["h", "w"] output: "h" }
          op { type: "EnforceFinite" input: "h" }
          op { type: "Formula" input: "n" output: "n" arg { name: "formula" s: "n -> n - 1" } }
          op { type: "Cast" input: "n" output: "go" arg { name: "to" i: 5 } } } } } } } })");
  SetAll("h", std::vector<double>(32, 1));
  Set("w", 0.9);
  ws_.Feed("counts", Tensor::Of<int64_t>({4}, {2, 0, 3, 0}));
  const CheckReport report =
      CheckNet(net, ws_, {"y"}, {.checks = {Check::kGradient}});
  EXPECT_TRUE(Passed({report})) << ReportsAsText({report});
}

TEST_F(ControlFlow, SaveAndLoadKeepTheirNamesInABranch) {
  const TemporaryFolder folder;
  const Registry registry = WithFileOperators(DefaultRegistry());
  const auto in_a_branch = [&](const OperatorDef& op) {
    return MakeOperator(
        "If", {"c"}, {},
        {{"then_net", std::make_shared<const NetDef>(MakeNet({op}))}});
  };
  const Arguments file = {{"db", folder / "w.npz"}, {"absolute_path", 1}};
  Workspace saved(registry), loaded(registry);
  saved.Feed("w", Tensor::Scalar(7.0));
  for (Workspace* ws : {&saved, &loaded}) ws->Feed("c", Tensor::Scalar(true));
  saved.Run(in_a_branch(MakeOperator("Save", {"w"}, {}, file)));
  loaded.Run(MakeNet(
      {in_a_branch(MakeOperator("Load", {}, {}, file.With({"load_all", 1}))),
       MakeOperator("Sqr", {"w"}, {"y"})}));
  EXPECT_EQ(loaded.Get("y"), Tensor::Scalar(49.0));
}

TEST_F(ControlFlow, OneScanTakesAnyLengthAndKeepsItsWritesToItself) {
  Set("h0", 1);
  Set("w", 2);
  Set("h", 7);
  Net net(ws_, ParseNet(Product()));
  for (const int length : {3, 0, 1, 50, 3}) {
    SetAll("x", std::vector<double>(length, 1));
    net.Run();
    EXPECT_EQ(Get("y"), std::ldexp(1, length));
  }
  EXPECT_EQ(Get("h"), 7);
}

TEST_F(ControlFlow, CheckpointsChangeTheMemoryAndNotTheGradient) {
  constexpr int kWidth = 500, kLength = 403;
  ws_.Feed("h0", Draw({Uniform({kWidth}, 1, 2)}, DType::kFloat64)[0]);
  ws_.Feed("x", Draw({Uniform({kLength}, 0.9, 1.1)}, DType::kFloat64)[0]);
  Set("w", 1);
  const auto run = [&](int every) {
    Net net(ws_, Backward(Product(every), "y", {{"x"}, {"w"}}));
    net.Run();
    std::vector<double> gradients = GetAll("x_grad");
    gradients.push_back(Get("w_grad"));
    return std::pair(gradients, net.arena_bytes());
  };
  const auto [expected, all] = run(0);
  EXPECT_GT(all, 2 * kWidth * kLength * 8);
  for (const int every : {1, 20, 1000}) {
    const auto [gradients, bytes] = run(every);
    EXPECT_THAT(gradients,
                testing::Pointwise(testing::DoubleNear(1e-7), expected));
    if (every == 20) {
      EXPECT_LT(bytes, all / 20);
    }
  }
}

TEST_F(ControlFlow, EachStepDrawsAfreshAndItsGradientSeesTheSameNumbers) {
  constexpr char kDropout[] =
      R"(op { type: "Dropout" input: "row" output: "kept" arg { name: "is_test" i: 0 } })";
  const std::string in_a_branch = fmt::format(
      R"(op {{ type: "If" input: "c" arg {{ name: "then_net" n {{ {0} }} }}
                                     arg {{ name: "else_net" n {{ {0} }} }} }})",
      kDropout);
  ws_.Feed("x", Tensor::Of({5, 64}, std::vector<double>(320, 1)));
  SetFlag("c", true);
  for (const std::string& body : {std::string(kDropout), in_a_branch}) {
    for (const int every : {0, 1, 2}) {
      Net net(ws_, Backward(fmt::format(R"(
        op {{ type: "Scan" input: "x" output: "y" arg {{ name: "checkpoint_every" i: {} }}
          arg {{ name: "body" n {{ external_input: "row" external_output: "kept" {} }} }} }})",
                                        every, body),
                            "y", {{"x"}}));
      ws_.Seed(1);
      net.Run();
      const std::vector<double> first = GetAll("y");
      EXPECT_EQ(GetAll("x_grad"), first);
      EXPECT_FALSE(std::equal(&first[0], &first[64], &first[64]));
      net.Run();
      EXPECT_NE(GetAll("y"), first);
      ws_.Seed(1);
      net.Run();
      EXPECT_EQ(GetAll("y"), first);
    }
  }
}

TEST_F(ControlFlow, ShapesInABodyMayFollowFromCapturedValuesOrFromData) {
  ws_.Feed("x", Tensor::Of<double>({2, 2}, {1, -2, 3, 4}));
  Net reshapes(ws_, ParseNet(R"(
    op { type: "Scan" input: "x" output: "y" arg { name: "body" n {
      external_input: "row" external_output: "r"
      op { type: "Cast" input: "shape" output: "dims" arg { name: "to" i: 10 } }
      op { type: "Reshape" input: ["row", "dims"] output: "r" } } } })"),
               {.optimize = false});
  for (const double first : {1, 2}) {
    SetAll("shape", {first, -1});
    reshapes.Run();
    EXPECT_EQ(ws_.Get("y").shape()[1], first);
  }
  Set("zero", 0);
  constexpr char kMasks[] = R"(
    op { type: "Scan" input: "x" output: "y" arg { name: "body" n {
      external_input: "row" external_output: "sum"
      op { type: "GT" input: ["row", "zero"] output: "mask" }
      op { type: "BooleanMask" input: ["row", "mask"] output: "positive" }
      op { type: "SumSqrElements" input: "positive" output: "sum" } } } })";
  for (const int every : {0, 2, 3}) {
    NetDef net = ParseNet(kMasks);
    *net.mutable_op(0)->add_arg() = ToProto({"checkpoint_every", every});
    Net both(ws_, WithBackwardPass(net, {{"y"}}, {{"x"}}));
    ws_.Feed("x", Tensor::Of<double>({2, 2}, {1, -2, 3, 4}));
    both.Run();
    EXPECT_THAT(GetAll("y"), ElementsAre(1, 25));
    EXPECT_THAT(GetAll("x_grad"), ElementsAre(2, 0, 6, 8));
    ws_.Feed("x", Tensor::Of<double>({0, 2}, {}));
    both.Run();
    EXPECT_EQ(ws_.Get("x_grad"), ws_.Get("x"));
  }
}

TEST_F(ControlFlow, ATableThatStepsChangeOrLookIntoIsUpdatedInPlace) {
  // Copying or adding the whole table in each step would move a terabyte.
  constexpr int64_t kRows = 400000;
  std::vector<int64_t> indices(kRows);
  std::iota(indices.begin(), indices.end(), 0);
  ws_.Feed("indices", Tensor::Of({kRows}, indices));
  SetAll("table", std::vector<double>(kRows, 3));
  Set("one", 1);
  ws_.Run(ParseNet(R"(
    op { type: "Scan" input: ["table", "table", "indices"] output: ["ones", "same"]
      arg { name: "num_carried" i: 2 } arg { name: "body" n {
        external_input: ["t", "u", "i"] external_output: ["t", "u"]
        op { type: "ScatterAssign" input: ["t", "i", "one"] output: "t" } } } })"));
  EXPECT_THAT(GetAll("ones"), testing::Each(1));
  EXPECT_THAT(GetAll("same"), testing::Each(3));
  ws_.Run(Backward(R"(
    op { type: "Scan" input: "indices" output: "y" arg { name: "body" n {
      external_input: "i" external_output: "product"
      op { type: "Gather" input: ["table", "i"] output: "a" }
      op { type: "Gather" input: ["table", "i"] output: "b" }
      op { type: "Mul" input: ["a", "b"] output: "product" } } } })",
                   "y", {{"table"}}));
  EXPECT_THAT(GetAll("table_grad"), testing::Each(6));
}

TEST_F(ControlFlow, AFailureNamesItsStepAndChangesNoState) {
  ws_.Feed("x", Tensor::Of<double>({3, 1, 1}, {4, 9, -1}));
  Set("sum", 1);
  EXPECT_THAT(Refusal(R"(
    op { type: "Scan" input: ["sum", "x"] output: "sum" arg { name: "num_carried" i: 1 }
      arg { name: "body" n { external_input: ["s", "a"] external_output: "s"
        op { type: "Cholesky" input: "a" output: "l" }
        op { type: "SumElements" input: "l" output: "t" }
        op { type: "Add" input: ["s", "t"] output: "s" } } } })"),
              HasSubstr("step 2: op 0 Cholesky(a) -> l"));
  EXPECT_EQ(Get("sum"), 1);
}

TEST_F(ControlFlow, MistakesNameTheirCause) {
  Set("h0", 1);
  SetAll("x", {1, 2});
  const auto scan = [&](const char* ports, const char* body) {
    return Refusal(fmt::format(
        R"(op {{ type: "Scan" {} arg {{ name: "num_carried" i: 1 }} arg {{ name: "body" n {{ {} }} }} }})",
        ports, body));
  };
  constexpr char kPorts[] = R"(input: ["h0", "x"] output: "y")";
  EXPECT_THAT(scan(kPorts, R"(external_input: ["h", "r"] external_output: "h"
      op { type: "Cast" input: "h" output: "h" arg { name: "to" i: 1 } })"),
              HasSubstr("changes the type of the carried value \"h\" from "
                        "float64 [] to float32 []"));
  EXPECT_THAT(scan(kPorts, R"(external_input: "h" external_output: "h")"),
              HasSubstr("body has 1 external_input, but is given 2"));
  EXPECT_THAT(
      scan(kPorts, R"(external_input: ["h", "r"] external_output: ["h", "h"])"),
      HasSubstr("body has 2 external_output, but the operator has 1"));
  EXPECT_THAT(
      scan(kPorts, R"(external_input: ["h", "h"] external_output: "h")"),
      HasSubstr("a name of its own"));
  EXPECT_THAT(
      scan(kPorts, R"(external_input: ["h", "r"] external_output: "hh")"),
      HasSubstr("no blob \"hh\""));
  EXPECT_THAT(scan(kPorts, R"(external_input: ["h", "r"] external_output: "h"
      op { type: "Tanhh" input: "h" output: "h" })"),
              AllOf(HasSubstr("body: op 0"), HasSubstr("\"Tanh\"")));
  EXPECT_THAT(scan(R"(input: ["x", "h0"] output: "y")",
                   R"(external_input: ["h", "r"] external_output: "h")"),
              HasSubstr("is a scalar"));
}

TEST_F(ControlFlow, LoopsNestedTooDeeplyAreRefused) {
  NetDef net = MakeNet({MakeOperator("Exp", {"x"}, {"y"})}, {"y"}, {"x"});
  for (int depth = 0; depth < 11; ++depth) {
    net =
        MakeNet({MakeOperator("Scan", {"x"}, {"y"},
                              {{"body", std::make_shared<const NetDef>(net)}})},
                {"y"}, {"x"});
  }
  EXPECT_THAT(ErrorOf([&] { Net(ws_, net); }), HasSubstr("more than 10 deep"));
}

TEST_F(ControlFlow, ATrainerFindsTheWeightsThatABodyCaptures) {
  ws_.FeedParameter("w", Tensor::Scalar(1.0));
  Set("h0", 1);
  SetAll("x", {1, 1, 1});
  NetDef net = ParseNet(Product());
  *net.add_op() = MakeOperator("Formula", {"y"}, {"loss"},
                               {{"formula", "y -> (y - 8) * (y - 8)"}});
  Trainer trainer(ws_, net, {.loss = "loss", .learning_rate = 0.05});
  EXPECT_THAT(trainer.parameters(), ElementsAre("w"));
  for (int i = 0; i < 300; ++i) trainer.Step();
  EXPECT_NEAR(Get("w"), 2, 1e-3);
}

}  // namespace
}  // namespace doppio
