#include "doppio/workspace/net.h"

#include <gmock/gmock.h>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Tensor Vector(const std::vector<float>& values) {
  return Tensor::Of<float>({std::ssize(values)}, values);
}
std::vector<float> Floats(const Workspace& workspace, const std::string& name) {
  return workspace.Fetch(name).ToVector<float>();
}
std::vector<std::string> Steps(Net& net) {
  std::vector<std::string> types;
  for (const StepProfile& step : net.Profile()) types.push_back(step.type);
  return types;
}

TEST(Net, FollowsNewShapesAndWeights) {
  Workspace workspace;
  workspace.FeedParameter("w", Tensor::Of<float>({2, 1}, {1, 10}));
  workspace.Feed("x", Tensor::Of<float>({1, 2}, {1, 2}));
  Net net(workspace, MakeNet({MakeOperator("Negative", {"w"}, {"v"}),
                              MakeOperator("Dense", {"x", "v"}, {"y"})},
                             {"y"}));
  net.Run();
  EXPECT_THAT(Floats(workspace, "y"), ElementsAre(-21));
  workspace.FeedParameter("w", Tensor::Of<float>({2, 1}, {2, 20}));
  net.Run();
  EXPECT_THAT(Floats(workspace, "y"), ElementsAre(-42));
  workspace.Feed("x", Tensor::Of<float>({2, 2}, {1, 0, 0, 1}));
  net.Run();
  EXPECT_THAT(Floats(workspace, "y"), ElementsAre(-2, -20));
  EXPECT_THAT(ErrorOf([&] { workspace.Fetch("v"); }), HasSubstr("\"v\""));
}

TEST(Net, ReportsAllMistakesAtOnce) {
  Workspace workspace;
  const NetDef def =
      MakeNet({MakeOperator("Rellu", {"x"}, {"h"}),
               MakeOperator("Softmax", {"h"}, {"y"}, {{"axes", 1}})});
  EXPECT_THAT(ErrorOf([&] { workspace.Run(def); }),
              AllOf(HasSubstr("op 0"), HasSubstr("\"Relu\""), HasSubstr("op 1"),
                    HasSubstr("\"axis\"")));
}

TEST(Net, LeavesStateAloneWhenItFails) {
  Workspace workspace;
  workspace.Feed("sum", Vector({1}));
  workspace.Feed("x", Vector({NAN}));
  Net net(workspace,
          MakeNet({MakeOperator("Scale", {"sum"}, {"sum"}, {{"scale", 2}}),
                   MakeOperator("EnforceFinite", {"x"}, {})}));
  EXPECT_THROW(net.Run(), Error);
  workspace.Feed("x", Vector({0}));
  net.Run();
  EXPECT_THAT(Floats(workspace, "sum"), ElementsAre(2));
}

TEST(Workspace, AChildKeepsItsOwnWrites) {
  Workspace parent;
  parent.Feed("x", Vector({-1, 2}));
  Workspace child(&parent);
  child.Run(MakeOperator("Relu", {"x"}, {"x"}));
  EXPECT_THAT(Floats(child, "x"), ElementsAre(0, 2));
  EXPECT_THAT(Floats(parent, "x"), ElementsAre(-1, 2));
}

TEST(Fusion, MakesOnePassOfALayerAndOneOfElementwiseOperators) {
  const NetDef def = ParseNet(R"(
    op { type: "MatMul" input: ["x", "w"] output: "h" }
    op { type: "Add" input: ["b", "h"] output: "h" }
    op { type: "Relu" input: "h" output: "h" }
    op { type: "Sqr" input: "h" output: "square" }
    op { type: "Add" input: ["square", "h"] output: "y" }
    op { type: "Mul" input: ["y", "square"] output: "y" }
    external_output: "y")");
  for (const bool optimize : {true, false}) {
    Workspace workspace;
    workspace.Feed("x", Tensor::Of<float>({2, 1}, {-1, 1}));
    workspace.Feed("w", Tensor::Of<float>({1, 1}, {2}));
    workspace.Feed("b", Vector({1}));
    Net net(workspace, def, {.optimize = optimize});
    EXPECT_EQ(Steps(net).size(), optimize ? 2 : 6);
    EXPECT_THAT(Floats(workspace, "y"), ElementsAre(0, 108));
  }
}

TEST(Backward, SurvivesReusedNamesFanOutAndStopGradient) {
  // y = x^4 + x * stop(x), written over x.
  const NetDef def = ParseNet(R"(
    op { type: "StopGradient" input: "x" output: "c" }
    op { type: "Mul" input: ["x", "c"] output: "c" }
    op { type: "Mul" input: ["x", "x"] output: "x" }
    op { type: "Sqr" input: "x" output: "x" }
    op { type: "Add" input: ["x", "c"] output: "y" })");
  Workspace workspace;
  workspace.Feed("x", Vector({2, -1}));
  workspace.Run(WithBackwardPass(def, {{"y", ""}}, {{"x", ""}}));
  EXPECT_THAT(Floats(workspace, "x_grad"), ElementsAre(34, -5));
}

TEST(Backward, ABranchThatIsNotTakenAddsNothing) {
  Workspace workspace;
  workspace.Feed("x", Vector({0, 4}));
  const NetDef def = MakeNet({MakeOperator(
      "Formula", {"x"}, {"y"}, {{"formula", "x -> x > 0 ? sqrt(x) : 0"}})});
  workspace.Run(WithBackwardPass(def, {{"y", ""}}, {{"x", ""}}));
  EXPECT_THAT(Floats(workspace, "x_grad"), ElementsAre(0, 0.25));
}

TEST(Backward, OfADeepNetNeedsNoDeepStack) {
  NetDef def;
  for (int i = 0; i < 20000; ++i)
    *def.add_op() = MakeOperator("Add", {i == 0 ? "x" : "y", "x"}, {"y"});
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  workspace.Run(WithBackwardPass(def, {{"y", ""}}, {{"x", ""}}),
                {.outputs = {"x_grad"}});
  EXPECT_THAT(Floats(workspace, "x_grad"), ElementsAre(20001));
}

TEST(Dropout, FollowsTheSeedOnAnyNumberOfThreads) {
  const auto masks = [](int64_t seed, int threads) {
    Workspace workspace;
    workspace.Seed(seed);
    workspace.Feed("x", Tensor::Zeros(DType::kFloat32, {100'000}));
    Net net(workspace,
            MakeNet({MakeOperator("Dropout", {"x"}, {"y", "mask"},
                                  {{"ratio", 0.25}})}),
            {.threads = threads});
    std::vector<std::vector<bool>> runs;
    for (int i = 0; i < 2; ++i) {
      net.Run();
      runs.push_back(workspace.Fetch("mask").ToVector<bool>());
    }
    return runs;
  };
  const auto one = masks(1, 1);
  EXPECT_EQ(one, masks(1, 3));
  EXPECT_NE(one, masks(2, 1));
  EXPECT_NE(one[0], one[1]);
  // Five standard deviations.
  EXPECT_NEAR(std::ranges::count(one[0], false), 25'000, 685);
}

}  // namespace
}  // namespace doppio
