#include <gmock/gmock.h>

#include <cmath>

#include "doppio/tests/temporary_folder.h"
#include "doppio/tests/workspace/kfac/model.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

enum Loss { kNormal, kBernoulli, kCategorical };
constexpr int kIn = 3, kOut = 4;

// One dense layer. Its batch is `rows` drawn rows, each `copies` times.
void AddLayer(TestModel& m, Loss loss, int64_t rows, int64_t copies = 1) {
  m.Op("Dense", {"x", m.Weight("w", {kIn, kOut}), m.Weight("b", {kOut})}, {},
       "z");
  m.Data("x", {rows, kIn});
  m.workspace.Run(MakeOperator("Softmax", {m.Data("t", {rows, kOut})}, {"t"}));
  for (const char* name : {"x", "t"})
    m.workspace.Run(
        MakeOperator("Tile", {name}, {name}, {{"tiles", copies}, {"axis", 0}}));
  if (loss == kNormal) m.SquaredError("z", "t");
  if (loss == kBernoulli)
    m.Op("AveragedLoss", {m.Op("SigmoidCrossEntropyWithLogits", {"z", "t"})},
         {}, "loss");
  if (loss == kCategorical)
    *m.net.add_op() = MakeOperator("SoftmaxWithLoss", {"z", "t"}, {"p", "loss"},
                                   {{"label_prob", 1}});
}

// The Hessian of the negative log-likelihood in the logits.
double Hessian(Loss loss, const std::vector<double>& z, int i, int j) {
  if (loss == kNormal) return i == j;
  if (loss == kBernoulli)
    return (i == j) * std::exp(z[i]) / std::pow(1 + std::exp(z[i]), 2);
  double sum = 0;
  for (const double logit : z) sum += std::exp(logit);
  return std::exp(z[i]) / sum * ((i == j) - std::exp(z[j]) / sum);
}

TrainingOptions Kfac(const KfacOptions& kfac = {}) {
  return {.loss = "loss",
          .optimizer = Optimizer::kKfac,
          .kfac = kfac,
          .net = {.outputs = {"z"}}};
}
constexpr KfacOptions kExact = {.estimate = CurvatureEstimate::kExact};

class EachLoss : public testing::TestWithParam<Loss> {};
INSTANTIATE_TEST_SUITE_P(Kfac, EachLoss,
                         testing::Values(kNormal, kBernoulli, kCategorical));

TEST_P(EachLoss, TheKroneckerProductIsTheGaussNewtonMatrixAtBatch1) {
  TestModel m;
  AddLayer(m, GetParam(), 1);
  Trainer(m.workspace, m.net, Kfac(kExact)).Step();
  const std::vector<double> a = m.Numbers("doppio/kfac/input/w"),
                            g = m.Numbers("doppio/kfac/output/w"),
                            z = m.Numbers("z");
  std::vector<double> x = m.Numbers("x");
  x.push_back(1);
  // Parameter p joins input p / kOut to output p % kOut.
  for (int p = 0; p < (kIn + 1) * kOut; ++p) {
    for (int q = 0; q < (kIn + 1) * kOut; ++q) {
      EXPECT_NEAR(
          a[p / kOut * (kIn + 1) + q / kOut] * g[p % kOut * kOut + q % kOut],
          x[p / kOut] * Hessian(GetParam(), z, p % kOut, q % kOut) *
              x[q / kOut],
          1e-10);
    }
  }
}

TEST_P(EachLoss, RandomEstimatesTendToIt) {
  for (const auto estimate :
       {CurvatureEstimate::kPropagated, CurvatureEstimate::kSampled}) {
    TestModel m;
    AddLayer(m, GetParam(), 1, 40000);
    Trainer(m.workspace, m.net, Kfac({.estimate = estimate})).Step();
    std::vector<double> z = m.Numbers("z");
    z.resize(kOut);
    const std::vector<double> g = m.Numbers("doppio/kfac/output/w");
    // Four standard errors: a term's deviation is at most 1.42, or 0.5 with
    // logits.
    const double tolerance = 4 * (GetParam() == kNormal ? 1.42 : 0.5) / 200;
    for (int e = 0; e < kOut * kOut; ++e)
      EXPECT_NEAR(g[e], Hessian(GetParam(), z, e / kOut, e % kOut), tolerance);
  }
}

TEST_P(EachLoss, RepeatingTheBatchChangesNoUpdate) {
  TestModel once, twice;
  AddLayer(once, GetParam(), 5);
  AddLayer(twice, GetParam(), 5, 2);
  for (TestModel* m : {&once, &twice})
    Trainer(m->workspace, m->net, Kfac(kExact)).Step();
  EXPECT_THAT(once.Numbers("w"),
              Pointwise(DoubleNear(1e-10), twice.Numbers("w")));
}

TEST_P(EachLoss, AdaptationLowersTheLossAndTheDamping) {
  TestModel m;
  AddLayer(m, GetParam(), 20);
  Trainer trainer(
      m.workspace, m.net,
      Kfac({.damping = 1, .adapt_damping = true, .adapt_rate = true}));
  double last = trainer.Step();
  for (int i = 0; i < 4; ++i) {
    const double loss = trainer.Step();
    EXPECT_LT(loss, last);
    last = loss;
  }
  EXPECT_NEAR(m.Numbers("doppio/kfac/damping")[0], std::pow(0.9, 25), 1e-9);
}

TEST(Kfac, SolvesLeastSquaresInOneAdaptiveStep) {
  TestModel m;
  AddLayer(m, kNormal, kIn + 1);
  Trainer trainer(m.workspace, m.net,
                  Kfac({.estimate = CurvatureEstimate::kExact,
                        .damping = 1e-8,
                        .adapt_rate = true}));
  const double start = trainer.Step();
  EXPECT_LT(trainer.Step(), 1e-4 * start);
}

TEST(Kfac, TreatsASumLikeAMean) {
  for (const auto estimate :
       {CurvatureEstimate::kPropagated, CurvatureEstimate::kEmpirical}) {
    TestModel mean, sum;
    for (TestModel* m : {&mean, &sum}) AddLayer(*m, kNormal, 6);
    sum.net.mutable_op()->rbegin()->set_type("SumElements");
    for (TestModel* m : {&mean, &sum})
      Trainer(m->workspace, m->net, Kfac({.estimate = estimate})).Step();
    EXPECT_THAT(mean.Numbers("w"),
                Pointwise(DoubleNear(1e-10), sum.Numbers("w")));
  }
}

// Returns what it said.
std::vector<std::string> TrainFinitely(TestModel& m,
                                       const KfacOptions& kfac = {}) {
  std::vector<std::string> notices;
  TrainingOptions options = Kfac(kfac);
  options.on_notice = [&](const std::string& notice) {
    notices.push_back(notice);
  };
  Trainer trainer(m.workspace, m.net, options);
  for (int i = 0; i < 25; ++i) EXPECT_TRUE(std::isfinite(trainer.Step()));
  return notices;
}

TEST(Kfac, RaisesADampingOfZeroAtBatch2AndSaysSo) {
  TestModel m;
  m.dtype = DType::kFloat32;
  AddLayer(m, kNormal, 2);
  m.workspace.Run(MakeOperator("Scale", {"x"}, {"x"}, {{"scale", 1000}}));
  const auto notices = TrainFinitely(m, {.damping = 0});
  EXPECT_THAT(notices, Contains(HasSubstr("raised the damping from 0")));
  EXPECT_THAT(notices,
              Contains(HasSubstr("w, b: a factor is too nearly singular")));
}

TEST(Kfac, SurvivesADeadLayerAndSaysSo) {
  TestModel m;
  m.Op("Dense",
       {m.Op("Scale", {m.Data("x", {4, 2})}, {{"scale", 0}}),
        m.Weight("w", {2, 2})},
       {}, "z");
  m.SquaredError("z", "x");
  EXPECT_THAT(TrainFinitely(m), Contains(HasSubstr("all zero")));
}

TEST(Kfac, SaysNothingOfALayerBeforeOneThatStartsAsZeros) {
  TestModel m;
  const std::string h =
      m.Op("Dense", {m.Data("x", {4, 2}), m.Weight("a", {2, 2})});
  m.SquaredError(m.Op("Dense", {h, m.Weight("b", {2, 2}, 0)}, {}, "z"), "x");
  EXPECT_THAT(TrainFinitely(m), testing::IsEmpty());
}

TEST(Kfac, IsEmpiricalForAnUnknownLossAndSaysSo) {
  TestModel m;
  AddLayer(m, kNormal, 9);
  m.Op("Add", {"loss", m.Op("AveragedLoss", {m.Op("L1Distance", {"z", "t"})})},
       {}, "loss");
  EXPECT_THAT(TrainFinitely(m), Contains(HasSubstr("empirical")));
}

TEST(Kfac, APenaltyOnWeightsLeavesTheLossKnown) {
  TestModel m;
  AddLayer(m, kNormal, 9);
  m.Op("Add", {"loss", m.Op("SumSqrElements", {"w"})}, {}, "loss");
  EXPECT_THAT(TrainFinitely(m), testing::IsEmpty());
}

TEST(Kfac, ABatchWithNaNChangesNothing) {
  for (const char* invalid : {"x", "t"}) {
    TestModel m;
    AddLayer(m, kNormal, 5);
    Trainer trainer(m.workspace, m.net, Kfac());
    trainer.Step();
    m.workspace.MutableBlob(invalid).mutable_tensor().data<double>()[1] = NAN;
    std::map<std::string, Tensor> before;
    for (const std::string& name : m.workspace.Names())
      before[name] = m.workspace.Fetch(name);
    EXPECT_THAT(ErrorOf([&] { trainer.Step(); }), HasSubstr("NaN"));
    for (const auto& [name, tensor] : before)
      EXPECT_TRUE(m.workspace.Fetch(name) == tensor) << name;
  }
}

}  // namespace
}  // namespace doppio
