// K-FAC on squared errors, however they are written.

#include <gmock/gmock.h>

#include <functional>

#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/kfac/tags.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// From "y" and "t" to the terms, which are then averaged.
using Spelling = std::function<std::string(TestModel&)>;

Spelling Written(const std::string& terms) {
  return [=](TestModel& m) {
    return m.Op("Formula", {"y", "t"}, {{"formula", "y, t -> " + terms}});
  };
}

void AddRegression(TestModel& m, const Spelling& spell, int64_t rows = 8,
                   int64_t outputs = 2) {
  const std::string h = m.Op(
      "Dense",
      {m.Data("x", {rows, 3}), m.Weight("w", {3, 16}), m.Weight("b", {16})},
      {{"activation", "tanh"}});
  m.Op("Dense", {h, m.Weight("v", {16, outputs}), m.Weight("c", {outputs})}, {},
       "y");
  m.Data("t", {rows, outputs});
  m.Op("AveragedLoss", {spell(m)}, {}, "loss");
}

bool IsTagged(const TestModel& m) {
  return TagNet(m.net, m.workspace, "loss").untagged_loss.empty();
}

std::vector<double> AfterThreeSteps(const Spelling& spell) {
  TestModel m;
  AddRegression(m, spell);
  EXPECT_TRUE(IsTagged(m));
  Trainer trainer(m.workspace, m.net,
                  {.loss = "loss",
                   .optimizer = Optimizer::kKfac,
                   .kfac = {.estimate = CurvatureEstimate::kExact}});
  while (trainer.steps() < 3) trainer.Step();
  return m.Numbers("w");
}

TEST(Squares, EverySpellingGivesTheSameSteps) {
  const std::vector<double> expected = AfterThreeSteps(
      [](TestModel& m) { return m.Op("SquaredL2Distance", {"y", "t"}); });
  const Spelling spellings[] = {
      Written("(y - t) * (y - t)"),
      Written("pow(y - t, 2)"),
      Written("0.5 * pow(t - y, 2)"),
      Written("r = (y - t) / 4; 3 * r * r"),
      Written("y * y - 2 * y * t + t * t"),
      [](TestModel& m) { return m.Op("Sqr", {m.Op("Sub", {"t", "y"})}); },
      [](TestModel& m) {
        return m.Op("SumSqrElements", {Written("y - t")(m)}, {{"average", 1}});
      },
      [](TestModel& m) {
        return m.Op("Mul",
                    {m.Op("Scale", {m.Op("Sub", {"y", "t"})}, {{"scale", 2}}),
                     m.Op("Sub", {"y", "t"})});
      }};
  for (const Spelling& spell : spellings)
    EXPECT_THAT(AfterThreeSteps(spell), Pointwise(DoubleNear(1e-9), expected));
}

TEST(Squares, AreFoundUnderARootOrAMaskAndInASingleNumber) {
  TestModel root, masked, single;
  AddRegression(root, [](TestModel& m) {
    return m.Op("Sqrt", {m.Op("ReduceMean", {Written("pow(y - t, 2)")(m)})});
  });
  AddRegression(masked, Written("t > 0 ? pow(y - t, 2) : 0"));
  AddRegression(single, Written("pow(y - t, 2)"), 1, 1);
  for (const TestModel* m : {&root, &masked, &single})
    EXPECT_TRUE(IsTagged(*m));
}

TEST(Squares, OtherFunctionsAreNotTakenForThem) {
  for (const char* terms :
       {"abs(y - t)", "pow(y - t, 4)", "-pow(y - t, 2)", "y * t",
        "pow(max(y - t, 0), 2)", "pow(tanh(y) - t, 2)",
        "r = abs(y - t); r < 1 ? r * r : 2 * r - 1"}) {
    TestModel m;
    AddRegression(m, Written(terms));
    EXPECT_FALSE(IsTagged(m)) << terms;
  }
}

TEST(Squares, LargeTargetsAreFittedInFewerStepsThanByAdam) {
  const auto loss_after = [](Optimizer optimizer, double rate) {
    TestModel m;
    AddRegression(m, Written("(y - t) * (y - t)"), 128, 3);
    m.workspace.Run(MakeOperator("Formula", {"x"}, {"t"},
                                 {{"formula", "x -> 30 * sin(x)"}}));
    Trainer trainer(
        m.workspace, m.net,
        {.loss = "loss", .optimizer = optimizer, .learning_rate = rate});
    while (trainer.steps() < 300) trainer.Step();
    return trainer.Step();
  };
  EXPECT_LT(loss_after(Optimizer::kKfac, 0.1),
            loss_after(Optimizer::kAdam, 0.03) / 4);
}

}  // namespace
}  // namespace doppio
