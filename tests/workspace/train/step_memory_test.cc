// Micro-batches and recomputation must give the steps that a whole batch gives.

#include <gmock/gmock.h>

#include <cmath>

#include "doppio/core/random.h"
#include "doppio/proto/defs.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

class StepMemory : public testing::Test {
 protected:
  static constexpr int kRows = 601, kWidth = 16, kLayers = 24;

  static Tensor Drawn(const Shape& shape, int seed) {
    Tensor tensor(DType::kFloat64, shape);
    for (int i = 0; double& x : tensor.values<double>())
      x = Random(seed).Normal(i++) / 4;
    return tensor;
  }

  // Residual layers that reuse their names, and then `more`.
  void Write(const std::vector<OperatorDef>& more, bool drops = false) {
    std::vector<OperatorDef> ops = {MakeOperator("Copy", {"x"}, {"y"})};
    for (int i = 0; i < kLayers; ++i) {
      ops.push_back(MakeOperator("Dense", {"y", fmt::format("w{}", i)}, {"h"}));
      ops.push_back(MakeOperator("Tanh", {"h"}, {"h"}));
      if (drops && i % 8 == 0)
        ops.push_back(MakeOperator("Dropout", {"h"}, {"h"}, {{"is_test", 0}}));
      ops.push_back(MakeOperator("Add", {"y", "h"}, {"y"}));
    }
    ops.insert(ops.end(), more.begin(), more.end());
    net_ = MakeNet(ops);
  }

  static void Feed(Workspace& workspace) {
    for (int i = 0; i < kLayers; ++i)
      workspace.FeedParameter(fmt::format("w{}", i),
                              Drawn({kWidth, kWidth}, i));
    workspace.Feed("x", Drawn({kRows, kWidth}, -1));
    std::vector<int64_t> labels(kRows);
    for (int i = 0; i < kRows; ++i) labels[i] = i < 250 ? -100 : i % kWidth;
    workspace.Feed("labels", Tensor::Of<int64_t>({kRows}, labels));
  }

  // The losses of two steps, and then all weights.
  std::vector<double> Train(TrainingOptions options) {
    Workspace workspace;
    Feed(workspace);
    notices_.clear();
    options.optimizer = Optimizer::kSgd;
    options.clip = 1e6;
    options.learning_rate = 1e-4;
    options.on_notice = [&](const std::string& text) { notices_ += text; };
    Trainer trainer(workspace, net_, options);
    std::vector<double> numbers = {trainer.Step(), trainer.Step()};
    num_parts_ = trainer.parts().size();
    EXPECT_EQ(workspace.Fetch("x"), Drawn({kRows, kWidth}, -1));
    for (const auto& [name, tensor] : FetchParameters(workspace))
      std::ranges::copy(tensor.values<double>(), std::back_inserter(numbers));
    arena_ = 0;
    for (const Trainer::Part& part : trainer.parts()) {
      Net net(workspace, part.def);
      net.Run();
      arena_ += net.arena_bytes();
    }
    return numbers;
  }

  NetDef net_;
  std::string notices_;
  size_t num_parts_ = 0;
  int64_t arena_ = 0;
};

TEST_F(StepMemory, MicroBatchesGiveTheWholeBatchsStep) {
  Write({MakeOperator("Sqr", {"y"}, {"squares"}),
         MakeOperator("SumElements", {"squares"}, {"sum"}),
         MakeOperator("ReduceMean", {"squares"}, {"mean"}, {{"keepdims", 0}}),
         MakeOperator("Sqrt", {"mean"}, {"root"}),
         MakeOperator("SumSqrElements", {"w0"}, {"penalty"}),
         MakeOperator("Add", {"sum", "penalty"}, {"penalised"})});
  // Only some need a round of forward passes first.
  for (const auto& [loss, parts] : {std::pair("cross_entropy(y, labels)", 3),
                                    {"mse(y, x)", 2},
                                    {"penalised", 2},
                                    {"root", 3}}) {
    const std::vector<double> whole = Train({.loss = loss});
    EXPECT_THAT(
        Train({.loss = loss, .micro_batch = 200}),
        Pointwise(DoubleNear(1e-9 * std::max(whole[0], whole[1])), whole))
        << loss;
    EXPECT_EQ(num_parts_, parts) << loss;
  }
}

TEST_F(StepMemory, RecomputingGivesTheSameStepInLessMemory) {
  Write({}, /*drops=*/true);
  const std::string loss = "cross_entropy(y, labels)";
  const std::vector<double> whole = Train({.loss = loss});
  const int64_t plenty = arena_;
  Train({.loss = loss, .memory = 2 * plenty});
  EXPECT_EQ(notices_, "");
  EXPECT_THAT(Train({.loss = loss, .memory = plenty * 2 / 3}),
              Pointwise(DoubleNear(1e-12), whole));
  EXPECT_THAT(notices_, HasSubstr("recomputes"));
  EXPECT_THAT(notices_, Not(HasSubstr("passes")));
  EXPECT_LT(arena_, plenty * 2 / 3);
}

TEST_F(StepMemory, LessMemoryStillTakesSeveralPasses) {
  Write({});
  const std::vector<double> whole = Train({.loss = "mse(y, x)"});
  EXPECT_THAT(Train({.loss = "mse(y, x)", .memory = arena_ / 10}),
              Pointwise(DoubleNear(1e-9), whole));
  EXPECT_THAT(notices_, HasSubstr("in passes of"));
  EXPECT_THAT(
      ErrorOf([&] { Train({.loss = "mse(y, x)", .memory = 1000}); }),
      testing::ContainsRegex("a step needs 0\\.[0-9]+ MB at the least"));
}

TEST_F(StepMemory, ALimitAloneDoesNotSplitRunningStatistics) {
  Write({});
  Train({.loss = "mse(y, x)"});
  Write({MakeOperator("ReduceMean", {"y"}, {"mean"}, {{"keepdims", 0}}),
         MakeOperator("Add", {"running", "mean"}, {"running"})});
  Workspace workspace;
  Feed(workspace);
  workspace.FeedParameter("running", Tensor::Scalar(0.0));
  EXPECT_THAT(ErrorOf([&] {
                Trainer(workspace, net_,
                        {.loss = "mse(y, x)", .memory = arena_ / 10});
              }),
              HasSubstr("or on fewer rows"));
}

TEST_F(StepMemory, ABadRowInALaterPassChangesNothing) {
  Write({MakeOperator("Iter", {"count"}, {"count"})});
  Workspace workspace;
  Feed(workspace);
  workspace.FeedParameter("count", Tensor::Of<int64_t>({1}, {0}));
  Trainer trainer(workspace, net_, {.loss = "mse(y, x)", .micro_batch = 200});
  const NamedTensors before = FetchParameters(workspace);
  Tensor x = workspace.Fetch("x");
  x.values<double>().back() = NAN;
  workspace.Feed("x", x);
  EXPECT_THAT(ErrorOf([&] { trainer.Step(); }), HasSubstr("not finite"));
  EXPECT_EQ(FetchParameters(workspace), before);
  EXPECT_EQ(workspace.Fetch("x"), x);
  EXPECT_EQ(trainer.steps(), 0);
}

TEST_F(StepMemory, RowsThatDependOnEachOtherAreNotSplit) {
  Write({MakeOperator("ReduceMean", {"y"}, {"mean"}, {{"axes", {0}}}),
         MakeOperator("Sub", {"y", "mean"}, {"y"})});
  EXPECT_THAT(ErrorOf([&] { Train({.loss = "mse(y, x)", .micro_batch = 9}); }),
              HasSubstr("cannot be taken in several passes"));
}

}  // namespace
}  // namespace doppio
