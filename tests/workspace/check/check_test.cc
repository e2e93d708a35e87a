// The checker against operators with planted faults.

#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/operator.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/check/planted_cube.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Checker : public testing::Test {
 protected:
  CheckReport Planted(Fault fault) {
    registry_ = DefaultRegistry();
    registry_.AddReal<Cube>("Planted", {fault});
    return CheckOperator("Planted", options_);
  }

  // The message of a check that must fail.
  std::string Caught(Fault fault, Check check) {
    const CheckResult result = Planted(fault)[check];
    EXPECT_EQ(result.verdict, Verdict::kFailed);
    return result.detail;
  }

  // Checks a sound Cube after `edit`.
  CheckReport Edited(void (*edit)(OperatorKind&)) {
    Planted(Fault::kNone);
    OperatorKind kind = registry_.Get("Planted");
    edit(kind);
    registry_.Replace(kind);
    return CheckOperator("Planted", options_);
  }

  Registry registry_ = DefaultRegistry();
  CheckOptions options_ = {.registry = &registry_};
};

TEST_F(Checker, PassesASoundOperator) {
  const CheckReport report = Planted(Fault::kNone);
  for (const Check check : kAllChecks) {
    EXPECT_EQ(report[check].verdict, Verdict::kPassed) << report[check].detail;
  }
}

const Registry& OnlyTheCube() {
  static const Registry registry = [] {
    Registry own;
    own.AddReal<Cube>("Planted", {Fault::kNone});
    return own;
  }();
  return registry;
}

DOPPIO_CHECK_OPERATORS(OwnRegistry, {.registry = &OnlyTheCube()});

TEST_F(Checker, NeedsNoBuiltInOperatorInTheRegistry) {
  const OperatorDef op = MakeOperator("Planted", {"X", "W"}, {"Y"});
  const std::vector<Tensor> inputs = Draw({Normal({5}), Normal({5})});
  EXPECT_TRUE(HasRightGradients(op, inputs, {.registry = &OnlyTheCube()}));
  Workspace workspace(OnlyTheCube());
  workspace.Feed("X", inputs[0]);
  workspace.Feed("W", inputs[1]);
  EXPECT_EQ(CheckNet(MakeNet({op}), workspace, {"Y"})[Check::kSecond].verdict,
            Verdict::kPassed);

  registry_ = Registry();
  registry_.AddReal<Cube>("Planted", {Fault::kWrongCurvature});
  options_.failure_folder = TemporaryFailureFolder();
  EXPECT_THAT(CheckCall(op, inputs, {}, options_)[Check::kSecond].detail,
              HasSubstr("differences give"));
  const CheckReport again =
      ReplayCheck(options_.failure_folder + "/Planted-second", options_);
  EXPECT_THAT(again[Check::kSecond].detail, HasSubstr("differences give"));
  std::filesystem::remove_all(options_.failure_folder);
}

TEST_F(Checker, TellsAMissingOperatorFromAWrongGradient) {
  const CheckReport report = Edited([](OperatorKind& kind) {
    kind.gradient = [](const void*, GradientBuilder& g) {
      g.SetInputGrad(0, g.Op("NeverAdded", {g.output_grad(0)}));
    };
  });
  EXPECT_FALSE(Passed({report}));
  EXPECT_THAT(report[Check::kComplete].detail,
              HasSubstr("unknown operator \"NeverAdded\""));
  for (const Check check : {Check::kGradient, Check::kSecond}) {
    EXPECT_EQ(report[check].verdict, Verdict::kSkipped);
    EXPECT_THAT(report[check].detail, HasSubstr("is missing"));
  }
}

// The norm of one number has the second derivative 1 / y - x^2 / y^3, which is
// 0 or rounding. With this seed it is rounding in float32 alone.
TEST_F(Checker, PassesTermsThatSeldomFailToCancel) {
  EXPECT_TRUE(PassesChecks("ReduceL2", {.first_seed = 6}));
}

TEST_F(Checker, CatchesBrokenContracts) {
  for (const auto& [fault, words] :
       {std::pair{Fault::kUnwritten, "Y[0] is not written"},
        {Fault::kOverrun, "out of bounds"},
        {Fault::kUnderrun, "out of bounds: element -1"},
        {Fault::kChangesInput, "changes its input X[0]"},
        {Fault::kWrongShape, "the shape rule makes Y"},
        {Fault::kNotInPlace, "in place"},
        {Fault::kDoesNotAppend, "Y does not begin with X"},
        {Fault::kAcceptsAll, "should be refused"}}) {
    EXPECT_THAT(Caught(fault, Check::kContract), HasSubstr(words));
  }
}

TEST_F(Checker, CatchesWrongValues) {
  EXPECT_THAT(Caught(Fault::kOneWrongValue, Check::kReference),
              ContainsRegex("Y\\[7321\\] is .*, but the reference has .*"
                            "\\(tolerance"));
  EXPECT_THAT(Caught(Fault::kWrongInFloat32, Check::kReference),
              HasSubstr("float32"));
  EXPECT_THAT(Caught(Fault::kSwallowsNan, Check::kReference),
              HasSubstr("= nan"));
}

TEST_F(Checker, CatchesWrongDerivatives) {
  EXPECT_THAT(Caught(Fault::kOneWrongSlope, Check::kGradient),
              HasSubstr("X[7321]"));
  EXPECT_THAT(Caught(Fault::kSlopeWrongInFloat32, Check::kGradient),
              HasSubstr("the pass in float64"));
  EXPECT_THAT(Caught(Fault::kWrongCurvature, Check::kSecond),
              HasSubstr("differences give"));
}

TEST_F(Checker, CatchesWhatDependsOnTheSetting) {
  options_.checks = {Check::kDevice};
  EXPECT_THAT(Caught(Fault::kDependsOnThreads, Check::kDevice),
              HasSubstr("3 threads"));
  EXPECT_THAT(Caught(Fault::kSharesBadly, Check::kDevice),
              HasSubstr("on test:threads"));
  EXPECT_THAT(Caught(Fault::kReadsDeviceMemory, Check::kDevice),
              HasSubstr("on test"));
  EXPECT_THAT(Caught(Fault::kWrongWithWeights, Check::kDevice),
              HasSubstr("with parameters"));
}

TEST_F(Checker, SkipsTheDeviceCheckWithNothingToCompare) {
  options_.devices = {&CpuDevice()};
  options_.threads = 1;
  options_.checks = {Check::kDevice};
  const CheckReport report = Planted(Fault::kNone);
  EXPECT_EQ(report[Check::kDevice].verdict, Verdict::kSkipped);
  EXPECT_FALSE(Passed({report}));
}

TEST_F(Checker, ShrinksAFailureAndReplaysIt) {
  const TemporaryFolder folder;
  options_.failure_folder = folder.path();
  const CheckReport report = Planted(Fault::kWrongFromSize);
  const CheckResult& result = report[Check::kReference];
  EXPECT_THAT(result.detail, ContainsRegex("X float(32|64) \\[18\\]"));
  EXPECT_EQ(result.replay, "doppio check " + folder / "Planted-reference");
  const auto replay = [&] {
    return ReplayCheck(folder / "Planted-reference",
                       options_)[Check::kReference];
  };
  EXPECT_EQ(replay().detail, result.detail);

  const auto json = nlohmann::json::parse(ReportsAsJson({report}));
  EXPECT_EQ(json["passed"], false);
  EXPECT_EQ(json["reports"][0]["checks"]["reference"]["status"], "failed");

  Planted(Fault::kNone);
  EXPECT_EQ(replay().verdict, Verdict::kPassed);
}

TEST_F(Checker, KeepsAFailuresFilesFromOtherUsers) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  options_.failure_folder = folder / "failures";
  Planted(Fault::kWrongFromSize);
  ASSERT_TRUE(fs::exists(folder / "failures/Planted-reference/inputs.npz"));
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all,
              fs::perms::none)
        << entry.path();
  }
}

TEST_F(Checker, FailsAnIncompleteOperator) {
  EXPECT_EQ(
      Edited([](OperatorKind& k) { k.schema.doc.clear(); })[Check::kComplete]
          .detail,
      "it has no doc");
  EXPECT_EQ(
      Edited([](OperatorKind& k) { k.examples = nullptr; })[Check::kComplete]
          .detail,
      "it has no examples");
  EXPECT_FALSE(PassesChecks("Planted", options_));
  EXPECT_EQ(
      Edited([](OperatorKind& k) { k.references.clear(); })[Check::kComplete]
          .detail,
      "it has no reference");
  EXPECT_EQ(
      Edited([](OperatorKind& k) { k.gradient = nullptr; })[Check::kGradient]
          .verdict,
      Verdict::kFailed);
  const CheckReport excused = Edited([](OperatorKind& k) {
    k.gradient = nullptr;
    k.schema.NoGradient("it is a mere example");
  });
  EXPECT_TRUE(Passed({excused}));
  EXPECT_THAT(excused[Check::kGradient].detail, HasSubstr("mere example"));
}

// I/2 is right for the loss |L|^2 / 2, which a checker that feeds the output
// back as its own gradient would take.
TEST_F(Checker, CatchesAConstantGradientOfCholesky) {
  OperatorKind kind = registry_.Get("Cholesky");
  kind.gradient = [](const void* /*op*/, GradientBuilder& g) {
    const Value halves = g.Op("FillLike", {g.output_grad(0)}, {{"value", 0.5}});
    g.SetInputGrad(0, g.Op("MatrixBandPart", {halves},
                           {{"num_lower", 0}, {"num_upper", 0}}));
  };
  registry_.Replace(kind);
  options_.checks = {Check::kGradient};
  EXPECT_THAT(CheckOperator("Cholesky", options_)[Check::kGradient].detail,
              HasSubstr("differences give"));
}

// |X|, whose gradient at 0 is `slope`.
struct Kink {
  double slope = 0;

  void Describe(Schema& s) {
    s.Input("X").Output("Y").Arg("slope", &slope, "");
  }
  void Expand(Builder& b) const { b.SetOutput(0, b.Op("Abs", b.inputs())); }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Formula(fmt::format("dy, x -> x == 0 ? {} * dy : x > 0 ? dy : -dy",
                                 slope),
                     {g.output_grad(0), g.input(0)}));
  }
};

TEST_F(Checker, BoundsAKinkFromBothSides) {
  registry_.AddReal<Kink>("Kink");
  const auto check = [&](double slope, const std::vector<double>& x) {
    return CheckCall(MakeOperator("Kink", {"X"}, {"Y"}, {{"slope", slope}}),
                     {Tensor::Of({std::ssize(x)}, x)}, {},
                     options_)[Check::kGradient];
  };
  for (const double slope : {-1.0, 0.0, 0.25, 1.0}) {
    EXPECT_EQ(check(slope, {0, 2}).verdict, Verdict::kPassed) << slope;
  }
  EXPECT_THAT(check(1.5, {0, 2}).detail, HasSubstr("two sides of a kink"));
  EXPECT_THAT(check(0, {0}).detail, HasSubstr("nothing smooth"));
}

// Moved one at a time, each tie has a slope between those of its two sides.
TEST_F(Checker, CatchesTiesThatEachGetTheWholeGradient) {
  const auto plant = [&](const char* type,
                         void (*rule)(const void*, GradientBuilder&)) {
    OperatorKind kind = registry_.Get(type);
    kind.gradient = rule;
    registry_.Replace(kind);
  };
  plant("ReduceMax", [](const void* /*op*/, GradientBuilder& g) {
    const auto spread = [&](Value y) {
      return g.Op("ReduceSumGradient", {y, g.input(0)}, g.args());
    };
    g.SetInputGrad(0, g.Formula("dy, x, y -> x == y ? dy : 0",
                                {spread(g.output_grad(0)), g.input(0),
                                 spread(g.output(0))}));
  });
  plant("MaxPool", [](const void* /*op*/, GradientBuilder& g) {
    const Value x = g.input(0), y = g.output(0);
    const auto back = [&](Value dy) {
      return g.Op("MaxPoolGradient", {x, y, dy}, g.args());
    };
    // Where windows do not overlap, this is 1 / ties at each maximum.
    const Value share = back(g.Op("FillLike", {y}, {{"value", 1}}));
    g.SetInputGrad(
        0, g.Formula("dx, share -> share > 0 && share < 1 ? dx / share : dx",
                     {back(g.output_grad(0)), share}));
  });
  options_.checks = {Check::kGradient};
  for (const char* type : {"ReduceMax", "ReduceBackMax", "MaxPool"}) {
    const CheckResult result = CheckOperator(type, options_)[Check::kGradient];
    EXPECT_EQ(result.verdict, Verdict::kFailed) << type;
    EXPECT_THAT(result.detail, HasSubstr("with ties"));
  }

  // In a net, and between two inputs.
  Workspace workspace(registry_);
  workspace.Feed("A", Tensor::Of<float>({2}, {1, 3}));
  workspace.Feed("B", Tensor::Of<float>({2}, {3, 2}));
  const NetDef net =
      MakeNet({MakeOperator("Concat", {"A", "B"}, {"C"}, {{"axis", 0}}),
               MakeOperator("ReduceMax", {"C"}, {"Y"})});
  EXPECT_THAT(
      CheckNet(net, workspace, {"Y"}, options_)[Check::kGradient].detail,
      HasSubstr("A[1] and the elements that tie with it"));
}

TEST_F(Checker, AssertionsFailOnAWrongReferenceAndOnASkip) {
  const TemporaryFolder folder;
  options_.failure_folder = folder.path();
  const OperatorDef op = MakeOperator("Transpose", {"X"}, {"Y"});
  const auto same = [](const std::vector<Tensor>& in) { return in; };
  EXPECT_TRUE(PassesChecks(op, Draw({Normal({3})}), same, options_));
  EXPECT_FALSE(MatchesReference(op, Draw({Normal({3, 3})}), same, options_));
  EXPECT_FALSE(HasRightGradients(op, Draw({Booleans({3})}), options_));
}

}  // namespace
}  // namespace doppio
