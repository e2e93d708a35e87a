#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "doppio/core/operator.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::HasSubstr;

TrainingOptions Lbfgs() {
  return {.loss = "loss", .optimizer = Optimizer::kLbfgs};
}

// A copy that counts the backward passes through it.
struct Tallied {
  static inline int gradients = 0;
  bool counts = false;

  void Describe(Schema& s) {
    s.Input("X").Output("Y").Arg("counts", &counts, "");
  }
  void Prepare(Shapes& s) { s.SetOutput(0, s.input(0)); }
  template <class T>
  void Run(In<T> x, Out<T> y) const {
    gradients += counts;
    std::copy_n(x.data(), x.size(), y.data());
  }
  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("Tallied", {g.output_grad(0)}, {{"counts", 1}}));
  }
};

void AddNumber(TestModel& m, const std::string& name, double value) {
  m.workspace.FeedParameter(name, Tensor::Scalar(value).Cast(m.dtype));
}

constexpr char kRosenbrock[] =
    "a, b -> 100 * pow(b - a * a, 2) + pow(1 - a, 2)";

// SciPy's L-BFGS-B is below 1e-10 at its 44th evaluation.
TEST(Lbfgs, NeedsAboutAsFewGradientsAsSciPyOnRosenbrock) {
  Registry registry = DefaultRegistry();
  registry.AddReal<Tallied>("Tallied");
  Workspace workspace(registry);
  workspace.FeedParameter("a", Tensor::Scalar(-1.2));
  workspace.FeedParameter("b", Tensor::Scalar(1.0));
  Trainer trainer(workspace,
                  MakeNet({MakeOperator("Tallied", {"a"}, {"seen"}),
                           MakeOperator("Formula", {"seen", "b"}, {"loss"},
                                        {{"formula", kRosenbrock}})}),
                  Lbfgs());
  int needed = 0;
  while (trainer.steps() < 100 && trainer.Step() > 1e-10)
    needed = Tallied::gradients;
  EXPECT_LE(needed, 50);
  EXPECT_GE(needed, trainer.steps());
}

class LbfgsIn : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Each, LbfgsIn,
                         testing::Values(DType::kFloat32, DType::kFloat64));

TEST_P(LbfgsIn, NeverRaisesTheLossAndStaysAtTheMinimum) {
  TestModel m;
  m.dtype = GetParam();
  AddNumber(m, "a", -1.2);
  AddNumber(m, "b", 1);
  m.Op("Formula", {"a", "b"}, {{"formula", kRosenbrock}}, "loss");
  Trainer trainer(m.workspace, m.net, Lbfgs());
  double last = INFINITY;
  for (int i = 0; i < 80; ++i) {
    const double loss = trainer.Step();
    ASSERT_LE(loss, last);
    last = loss;
  }
  const double a = m.Numbers("a")[0];
  EXPECT_NEAR(a, 1, 1e-4);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(trainer.Step(), last);
  EXPECT_EQ(m.Numbers("a")[0], a);
}

// The first trial, a step of length 1, leaves the domain in both.
TEST_P(LbfgsIn, BacksOffFromANaNAndFromAFailedCholesky) {
  for (const bool factorises : {false, true}) {
    TestModel m;
    m.dtype = GetParam();
    m.workspace.FeedParameter("v",
                              Tensor::Of<double>({1, 1}, {0.2}).Cast(m.dtype));
    m.Op("Formula", {"v", m.Op(factorises ? "Cholesky" : "Sqrt", {"v"})},
         {{"formula", "v, root -> 0.01 / v + 2 * log(root)"}}, "loss");
    Trainer trainer(m.workspace, m.net, Lbfgs());
    for (int i = 0; i < 20; ++i) trainer.Step();
    EXPECT_NEAR(m.Numbers("v")[0], 0.01, 1e-4);
  }
}

TEST(Lbfgs, ReportsTheLossAndOutputsOfThePointBeforeTheStep) {
  TestModel m;
  AddNumber(m, "a", 3);
  m.Op("Formula", {m.Op("Scale", {"a"}, {{"scale", 2}}, "twice")},
       {{"formula", "x -> cosh(x)"}}, "loss");
  TrainingOptions options = Lbfgs();
  options.net.outputs = {"twice"};
  EXPECT_NEAR(Trainer(m.workspace, m.net, options).Step(), std::cosh(6), 1e-9);
  EXPECT_NEAR(m.Numbers("loss")[0], std::cosh(6), 1e-9);
  EXPECT_EQ(m.Numbers("twice")[0], 6);
  EXPECT_LT(std::abs(m.Numbers("a")[0]), 3);
}

// A search that saw other noise, or a later count, would end somewhere else.
TEST(Lbfgs, HoldsRandomNumbersAndStateFixedDuringASearch) {
  TestModel m;
  AddNumber(m, "a", 0);
  AddNumber(m, "count", 0);
  m.Op("Formula", {"count"}, {{"formula", "n -> n + 1"}}, "count");
  m.Op("GaussianFill", {}, {{"dtype", DType::kFloat64}}, "noise");
  m.Op("Formula", {"a", "count", "noise"},
       {{"formula", "a, n, e -> pow(a - n - e, 2)"}}, "loss");
  TrainingOptions options = Lbfgs();
  options.net.outputs = {"noise"};
  Trainer trainer(m.workspace, m.net, options);
  trainer.Step();
  for (int step = 2; step < 6; ++step) {
    trainer.Step();
    EXPECT_EQ(m.Numbers("count")[0], step);
    EXPECT_NEAR(m.Numbers("a")[0], step + m.Numbers("noise")[0], 1e-9);
  }
}

void AddSmallNet(TestModel& m) {
  const std::string h =
      m.Op("Dense", {"x", m.Weight("w", {3, 5}), m.Weight("b", {5})},
           {{"activation", "tanh"}});
  m.SquaredError(m.Op("Dense", {h, m.Weight("v", {5, 3})}), "x");
  m.Data("x", {32, 3});
}

TEST_P(LbfgsIn, AResumedRunEqualsAnUnbrokenOne) {
  const TemporaryFolder folder;
  TestModel whole, resumed;
  whole.dtype = resumed.dtype = GetParam();
  AddSmallNet(whole);
  AddSmallNet(resumed);
  Trainer unbroken(whole.workspace, whole.net, Lbfgs());
  while (unbroken.steps() < 13) unbroken.Step();
  SaveCheckpoint(whole.workspace, folder / "run.npz");
  LoadCheckpoint(resumed.workspace, folder / "run.npz");
  Trainer again(resumed.workspace, resumed.net, Lbfgs());
  for (int i = 0; i < 5; ++i) EXPECT_EQ(again.Step(), unbroken.Step());
  EXPECT_EQ(resumed.workspace.Fetch("w"), whole.workspace.Fetch("w"));
}

TEST(Lbfgs, LowersTheLossOfEachBatchAsTheyChange) {
  TestModel m;
  AddSmallNet(m);
  Trainer trainer(m.workspace, m.net, Lbfgs());
  const double start = trainer.Step();
  double loss = start;
  for (int i = 0; i < 40; ++i) {
    m.Data("x", {32 + i % 2, 3});
    loss = trainer.Step();
    m.workspace.Run(m.net);
    EXPECT_LT(m.Numbers("loss")[0], loss);
  }
  EXPECT_LT(loss, start / 20);
}

TEST(Lbfgs, TrainsAComplexParameter) {
  Workspace workspace;
  workspace.FeedParameter("z", Tensor::Scalar(Complex128(0, 0)));
  workspace.Feed("t", Tensor::Scalar(Complex128(2, -3)));
  Trainer trainer(workspace,
                  MakeNet({MakeOperator("Sub", {"z", "t"}, {"d"}),
                           MakeOperator("Conj", {"d"}, {"c"}),
                           MakeOperator("Mul", {"d", "c"}, {"square"}),
                           MakeOperator("Cast", {"square"}, {"loss"},
                                        {{"to", DType::kFloat64}})}),
                  Lbfgs());
  for (int i = 0; i < 4; ++i) trainer.Step();
  EXPECT_LT(trainer.Step(), 1e-20);
}

TEST(Lbfgs, AGradientThatIsNotFiniteChangesNothing) {
  TestModel m;
  AddNumber(m, "a", 0);
  AddNumber(m, "count", 0);
  m.Op("Formula", {"count"}, {{"formula", "n -> n + 1"}}, "count");
  m.Op("Sqrt", {"a"}, {}, "loss");
  Trainer trainer(m.workspace, m.net, Lbfgs());
  EXPECT_THAT(ErrorOf([&] { trainer.Step(); }),
              testing::AllOf(HasSubstr("step 1: "), HasSubstr("not finite")));
  EXPECT_EQ(trainer.steps(), 0);
  EXPECT_EQ(m.Numbers("a")[0], 0);
  EXPECT_EQ(m.Numbers("count")[0], 0);
}

TEST(Lbfgs, RefusesOptionsThatItHasNoUseFor) {
  TestModel m;
  AddSmallNet(m);
  std::map<std::string, TrainingOptions> refused = {{"momentum", Lbfgs()},
                                                    {"weight decay", Lbfgs()},
                                                    {"clip", Lbfgs()},
                                                    {"memory", Lbfgs()},
                                                    {"micro-batch", Lbfgs()}};
  refused["momentum"].momentum = 0.5;
  refused["weight decay"].weight_decay = 0.1;
  refused["clip"].clip = 1;
  refused["memory"].memory = 1 << 30;
  refused["micro-batch"].micro_batch = 8;
  for (const auto& entry : refused) {
    EXPECT_THAT(ErrorOf([&] { Trainer(m.workspace, m.net, entry.second); }),
                HasSubstr(entry.first));
  }
}

}  // namespace
}  // namespace doppio
