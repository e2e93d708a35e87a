#include "doppio/workspace/train/trainer.h"

#include <gmock/gmock.h>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/train/batches.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

// The loss is w . sqrt(x), so its gradient is (3, 4) whatever w is.
class Linear : public testing::Test {
 protected:
  Linear() {
    workspace_.FeedParameter("w", Tensor::Of<double>({2}, {1, 1}));
    workspace_.Feed("x", Tensor::Of<double>({2}, {9, 16}));
  }
  void ExpectWeights(double first, double second) {
    EXPECT_THAT(workspace_.Fetch("w").ToVector<double>(),
                ElementsAre(DoubleNear(first, 1e-6), DoubleNear(second, 1e-6)));
  }

  Workspace workspace_;
  NetDef net_ = ParseNet(R"(
    op { type: "Sqrt" input: "x" output: "root" }
    op { type: "Mul" input: ["w", "root"] output: "terms" }
    op { type: "SumElements" input: "terms" output: "loss" })");
};

TEST_F(Linear, SgdWithMomentum) {
  Trainer trainer(workspace_, net_,
                  {.loss = "loss",
                   .optimizer = Optimizer::kSgd,
                   .learning_rate = 0.1,
                   .momentum = 0.5});
  EXPECT_EQ(trainer.Step(), 7);
  ExpectWeights(0.7, 0.6);
  trainer.Step(2);
  ExpectWeights(-0.2, -0.6);
  EXPECT_EQ(trainer.steps(), 2);
}

TEST_F(Linear, AdamMovesByTheRateUnderASteadyGradient) {
  Trainer trainer(workspace_, net_, {.loss = "loss", .learning_rate = 0.1});
  for (int i = 0; i < 3; ++i) trainer.Step();
  ExpectWeights(0.7, 0.7);
}

TEST_F(Linear, AdamMovesByTheRateAfterAnotherOptimizer) {
  Trainer idle(workspace_, net_,
               {.loss = "loss", .optimizer = Optimizer::kSgd});
  for (int i = 0; i < 1000; ++i) idle.Step(0);
  Trainer trainer(workspace_, net_, {.loss = "loss", .learning_rate = 0.1});
  for (int i = 0; i < 3; ++i) trainer.Step();
  ExpectWeights(0.7, 0.7);
  EXPECT_EQ(trainer.steps(), 1003);
}

// Each of the two must move as it would in a workspace of its own.
TEST(Trainers, ThatTakeTurnsDoNotDisturbEachOther) {
  const NetDef net = ParseNet(R"(
    op { type: "Dense" input: ["x", "v"] output: "y" }
    op { type: "Dense" input: ["x", "w"] output: "z" }
    op { type: "SquaredL2Distance" input: ["y", "x"] output: "a" }
    op { type: "SquaredL2Distance" input: ["z", "x"] output: "b" }
    op { type: "Add" input: ["a", "b"] output: "errors" }
    op { type: "AveragedLoss" input: "errors" output: "loss" }
    op { type: "AveragedLoss" input: "a" output: "other_loss" })");
  for (const Optimizer optimizer : {Optimizer::kSgd, Optimizer::kAdam,
                                    Optimizer::kAdagrad, Optimizer::kKfac}) {
    TrainingOptions own = {.loss = "loss",
                           .optimizer = optimizer,
                           .frozen = {"w"},
                           .kfac = {.estimate = CurvatureEstimate::kExact}};
    if (optimizer == Optimizer::kSgd) own.momentum = 0.9;
    TrainingOptions of_other_weights = own, of_other_loss = own;
    of_other_weights.frozen = {"v"};
    of_other_weights.kfac.damping = 1;
    of_other_loss.loss = "other_loss";
    const auto trained = [&](const TrainingOptions* other) {
      Workspace workspace;
      workspace.Feed("x", Tensor::Of<double>({3, 2}, {1, 2, -1, 3, 0, 1}));
      for (const char* name : {"v", "w"})
        workspace.FeedParameter(name, Tensor::Zeros(DType::kFloat64, {2, 2}));
      Trainer trainer(workspace, net, own);
      std::optional<Trainer> second;
      if (other) second.emplace(workspace, net, *other);
      for (int i = 0; i < 25; ++i) {
        if (second) second->Step(0);
        trainer.Step();
      }
      return workspace.Fetch("v").ToVector<double>();
    };
    EXPECT_EQ(trained(&of_other_weights), trained(nullptr));
    EXPECT_EQ(trained(&of_other_loss), trained(nullptr));
  }
}

TEST_F(Linear, ClippingAndDecay) {
  Trainer(workspace_, net_,
          {.loss = "loss",
           .optimizer = Optimizer::kSgd,
           .learning_rate = 0.5,
           .weight_decay = 0.2,
           .clip = 1})
      .Step();
  ExpectWeights(0.6, 0.5);
}

TEST_F(Linear, NamesTheOperatorThatSpoilsTheLossAndChangesNothing) {
  Trainer trainer(workspace_, net_, {.loss = "loss"});
  workspace_.Feed("x", Tensor::Of<double>({2}, {9, -1}));
  EXPECT_THAT(ErrorOf([&] { trainer.Step(); }),
              AllOf(HasSubstr("step 1"), HasSubstr("op 0 Sqrt(x)")));
  workspace_.Feed("x", Tensor::Of<double>({2}, {9, NAN}));
  EXPECT_THAT(ErrorOf([&] { trainer.Step(); }), HasSubstr("\"x\" holds NaN"));
  ExpectWeights(1, 1);
  EXPECT_EQ(trainer.steps(), 0);
}

TEST_F(Linear, CatchesAnInfiniteGradientOfAFiniteLoss) {
  workspace_.FeedParameter("x", Tensor::Of<double>({2}, {9, 0}));
  EXPECT_THAT(
      ErrorOf([&] { Trainer(workspace_, net_, {.loss = "loss"}).Step(); }),
      HasSubstr("not finite"));
  ExpectWeights(1, 1);
}

TEST_F(Linear, ANonFiniteStepHasItsOwnErrorCode) {
  workspace_.Feed("x", Tensor::Of<double>({2}, {NAN, 0}));
  Trainer trainer(workspace_, net_, {.loss = "loss"});
  try {
    trainer.Step();
    FAIL() << "the step succeeded";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kNotFinite);
    EXPECT_THAT(error.cause(), HasSubstr("\"x\" holds NaN"));
  }
}

TEST_F(Linear, ChoosesParameters) {
  workspace_.FeedParameter("x", workspace_.Fetch("x"));
  workspace_.FeedParameter("unused", Tensor::Scalar(1.0));
  EXPECT_THAT(Trainer(workspace_, net_, {.loss = "loss"}).parameters(),
              ElementsAre("x", "w"));
  EXPECT_THAT(
      Trainer(workspace_, net_, {.loss = "loss", .frozen = {"x"}}).parameters(),
      ElementsAre("w"));
  EXPECT_THAT(ErrorOf([&] { Trainer(workspace_, net_, {.loss = "los"}); }),
              HasSubstr("\"loss\""));
  EXPECT_THAT(
      ErrorOf([&] { Trainer(workspace_, net_, {.loss = "terms"}).Step(); }),
      HasSubstr("sum or average"));
}

TEST(Batches, EachEpochHasEveryRowOnceInAnOrderOfItsOwn) {
  Batches batches({{"x", Tensor::Of<int32_t>({7}, {0, 1, 2, 3, 4, 5, 6})}}, 3,
                  5);
  Workspace workspace;
  std::vector<int32_t> epochs[2];
  for (int n = 0; n < 6; ++n) {
    EXPECT_EQ(batches.Feed(n, workspace), n % 3 == 2 ? 1 : 3);
    for (const int32_t row : workspace.Get("x").values<int32_t>())
      epochs[n / 3].push_back(row);
  }
  for (const auto& epoch : epochs)
    EXPECT_THAT(epoch, UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_NE(epochs[0], epochs[1]);
}

TEST(Batches, AFingerprintTellsTheRowsButNotTheirFile) {
  const TemporaryFolder folder;
  Tensor x = Tensor::Zeros(DType::kFloat32, {300000, 2});
  WriteTensor(folder / "x.npy", x);
  const auto mapped =
      Batches::Open({{"x", folder / "x.npy"}}, 1, 0).Fingerprints();
  EXPECT_EQ(Batches({{"x", x}}, 1, 0).Fingerprints(), mapped);
  x.values<float>().back() = 1;
  EXPECT_NE(Batches({{"x", x}}, 1, 0).Fingerprints(), mapped);
}

}  // namespace
}  // namespace doppio
