// The checker on whole nets, and the test device that it runs them on.

#include <gmock/gmock.h>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/check/planted_cube.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/check/test_device.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class NetChecker : public testing::Test {
 protected:
  Registry registry_ = DefaultRegistry();
  CheckOptions options_ = {.registry = &registry_};
};

// A copy that counts its runs, and whose gradient is `slope` times too large.
struct Counted {
  static inline int64_t runs = 0;
  double slope = 1;

  void Describe(Schema& s) {
    s.Input("X").Output("Y").Arg("slope", &slope, "");
  }
  void Prepare(Shapes& s) { s.SetOutput(0, s.input(0)); }
  template <class T>
  void Run(In<T> x, Out<T> y) const {
    ++runs;
    std::copy_n(x.data(), x.size(), y.data());
  }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("Scale", {g.output_grad(0)}, {{"scale", slope}}));
  }
};

// Each layer has a weight, and the middle one's passes through Counted.
CheckReport CheckChain(int layers, double slope, const CheckOptions& options) {
  Workspace workspace(*options.registry);
  std::vector<OperatorDef> ops;
  for (int i = 0; i <= layers; ++i) {
    const std::string weight = fmt::format("w{}", i);
    workspace.Feed(weight,
                   Draw({Uniform({50}, 0.9, 1.1)}, DType::kFloat64, i)[0]);
    if (i == layers / 2) {
      ops.push_back(MakeOperator("Counted", {weight}, {weight + "'"},
                                 {{"slope", slope}}));
    }
    if (i == 0) continue;
    ops.push_back(MakeOperator(
        "Mul", {i == 1 ? "w0" : "h", i == layers / 2 ? weight + "'" : weight},
        {"h"}));
  }
  return CheckNet(MakeNet(ops), workspace, {"h"}, options);
}

TEST_F(NetChecker, RunsADeepNetNoMoreOftenThanAShallowOne) {
  registry_.AddReal<Counted>("Counted");
  const auto runs = [&](int layers) {
    Counted::runs = 0;
    const CheckReport report = CheckChain(layers, 1, options_);
    EXPECT_TRUE(Passed({report})) << ReportsAsText({report});
    return Counted::runs;
  };
  EXPECT_LT(runs(160), 1.25 * runs(20));
}

TEST_F(NetChecker, NamesTheOneWrongWeightOfADeepNet) {
  registry_.AddReal<Counted>("Counted");
  EXPECT_THAT(CheckChain(160, 1.001, options_)[Check::kGradient].detail,
              HasSubstr("the gradient of w80["));
}

TEST_F(NetChecker, ChecksANetThatFeedsAHermitianOperand) {
  registry_.AddReal<Cube>("Planted", {Fault::kOneWrongValue});
  Workspace workspace(registry_);
  const auto inputs = Draw({PositiveDefinite({3, 3}), Normal({3, 3})});
  workspace.Feed("A", inputs[0]);
  workspace.Feed("W", inputs[1]);
  const NetDef net = MakeNet({MakeOperator("Copy", {"A"}, {"B"}),
                              MakeOperator("Cholesky", {"B"}, {"L"}),
                              MakeOperator("MatMul", {"L", "W"}, {"P"}),
                              MakeOperator("FlattenToVec", {"P"}, {"V"}),
                              MakeOperator("Planted", {"V"}, {"Y"})});
  const CheckReport report = CheckNet(net, workspace, {"Y"}, options_);
  for (const Check check : {Check::kDevice, Check::kGradient, Check::kSecond}) {
    EXPECT_EQ(report[check].verdict, Verdict::kPassed) << report[check].detail;
  }
  registry_ = DefaultRegistry();
  registry_.AddReal<Cube>("Planted", {Fault::kWrongCurvature});
  EXPECT_EQ(CheckNet(net, workspace, {"Y"}, options_)[Check::kSecond].verdict,
            Verdict::kFailed);
}

TEST_F(NetChecker, ProjectionsTakeAFewRunsAndNameAWrongWeight) {
  const TemporaryFolder folder;
  registry_.AddReal<Counted>("Counted");
  options_.projections = 4;
  EXPECT_LT(CheckChain(8, 1, options_)[Check::kSecond].error.value_or(1), 1e-6);
  options_.checks = {Check::kGradient};
  options_.failure_folder = folder.path();
  Counted::runs = 0;
  const CheckResult sound = CheckChain(160, 1, options_)[Check::kGradient];
  EXPECT_EQ(sound.verdict, Verdict::kPassed) << sound.detail;
  EXPECT_LT(sound.error.value_or(1), 1e-6);
  EXPECT_LT(Counted::runs, 30);
  for (const double slope : {0.0, 1.01}) {
    const std::string detail =
        CheckChain(160, slope, options_)[Check::kGradient].detail;
    EXPECT_THAT(detail, HasSubstr("the gradient along w80 is"));
    EXPECT_EQ(
        ReplayCheck(folder / "net-gradient", options_)[Check::kGradient].detail,
        detail);
  }
}

TEST_F(NetChecker, ProjectionsLeaveOutOnlyWhatLiesOnAKink) {
  Workspace workspace;
  for (const char* name : {"a", "b", "c"})
    workspace.Feed(name, Draw({Normal({9})}, DType::kFloat64, *name)[0]);
  workspace.Feed("zeros", Tensor::Zeros(DType::kFloat64, {9}));
  const NetDef net = MakeNet(
      {MakeOperator("Formula", {"a", "b", "c", "zeros"}, {"y"},
                    {{"formula", "a, b, c, z -> a * b * c + relu(z)"}})});
  const CheckResult result = CheckNet(
      net, workspace, {"y"},
      {.checks = {Check::kGradient}, .projections = 1})[Check::kGradient];
  EXPECT_EQ(result.verdict, Verdict::kPassed);
  EXPECT_THAT(result.detail, testing::EndsWith("the slope along zeros"));
}

// As an exporter writes it: with types of its own, and an exponent as a tensor.
TEST_F(NetChecker, ProjectionsWidenTheNetAndCheckFloat32Too) {
  const auto check = [&](const char* formula) {
    OperatorKind kind = DefaultRegistry().Get("Copy");
    static const char* backward = nullptr;
    backward = formula;
    kind.gradient = [](const void* /*op*/, GradientBuilder& g) {
      g.SetInputGrad(0, g.Formula(backward, {g.output_grad(0)}));
    };
    registry_.Replace(kind);
    Workspace workspace(registry_);
    workspace.Feed("w", Draw({Normal({100})})[0]);
    workspace.Feed("two", Tensor::Scalar(2.0F));
    const NetDef net =
        MakeNet({MakeOperator("Copy", {"w"}, {"a"}),
                 MakeOperator("Cast", {"a"}, {"b"}, {{"to", DType::kFloat32}}),
                 MakeOperator("Pow", {"b", "two"}, {"y"})});
    return CheckNet(net, workspace, {"y"},
                    {.registry = &registry_,
                     .checks = {Check::kGradient},
                     .projections = 2});
  };
  const CheckReport report = check("dy -> dy");
  EXPECT_LT(report[Check::kGradient].error.value_or(1), 1e-6);
  EXPECT_THAT(report[Check::kGradient].detail, HasSubstr("two is not finite"));
  EXPECT_THAT(check("dy -> dy + 1e8 - 1e8")[Check::kGradient].detail,
              HasSubstr("in float64"));
}

TEST(CheckNetOnDevices, WeightsLargeEnoughToBeCompactAgree) {
  const std::vector<Tensor> drawn =
      Draw({Normal({20, 384}), Normal({384, 384})}, DType::kFloat32, 1);
  Workspace workspace;
  workspace.Feed("x", drawn[0]);
  workspace.FeedParameter("w", drawn[1]);
  const CheckResult result =
      CheckNet(MakeNet({MakeOperator("MatMul", {"x", "w"}, {"y"})}), workspace,
               {"y"}, {.checks = {Check::kDevice}})[Check::kDevice];
  EXPECT_EQ(result.verdict, Verdict::kPassed) << result.detail;
}

TEST(TestDevice, GetsCopiesWhereValuesCross) {
  Workspace workspace;
  workspace.Feed("X", Tensor::Of<float>({2, 2}, {1, 2, 3, 4}));
  workspace.Feed("lengths", Tensor::Of<int32_t>({2}, {0, 2}));
  // Transpose runs on any device, and SumSegments on the host alone.
  Net net(workspace,
          MakeNet({MakeOperator("Transpose", {"X"}, {"A"}),
                   MakeOperator("SumSegments", {"A", "lengths"}, {"B"}),
                   MakeOperator("Transpose", {"B"}, {"Y"})}),
          {.outputs = {"Y"}, .device = &TestDevice()});
  std::vector<std::string> steps;
  for (const StepProfile& step : net.Profile()) steps.push_back(step.type);
  EXPECT_THAT(steps, testing::ElementsAre("Copy", "Transpose", "Copy",
                                          "SumSegments", "Copy", "Transpose"));
  EXPECT_EQ(&workspace.Get("Y").memory(), &TestDevice().memory());
  EXPECT_EQ(workspace.Fetch("Y"), Tensor::Of<float>({2, 2}, {0, 3, 0, 7}));
}

TEST(TestDevice, GivesAForkedChildItsOwnCopy) {
  const Tensor before = Tensor::Of<float>({2}, {1, 2}),
               after = Tensor::Of<float>({2}, {3, 4});
  const Memory& memory = TestDevice().memory();
  Tensor hidden = before.To(memory);
  const auto overwrite = [&] {
    const bool inherited = hidden.To(HostMemory()) == before;
    memory.Copy(after.raw(), hidden.raw(), after.bytes());
    _exit(inherited && hidden.To(HostMemory()) == after ? 0 : 1);
  };
  EXPECT_EXIT(overwrite(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(hidden.To(HostMemory()), before);
}

}  // namespace
}  // namespace doppio
