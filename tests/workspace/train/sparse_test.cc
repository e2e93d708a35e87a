// Embedding tables, trained by the row.

#include <gmock/gmock.h>

#include "doppio/proto/net_file.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

Tensor Table(int64_t rows, int64_t width) {
  Tensor table(DType::kFloat64, {rows, width});
  const std::span<double> values = table.values<double>();
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0.1 * (i % 23) - 1.05;
  return table;
}

NetDef Model(const std::string& lookup) {
  return ParseNet(lookup + R"(
    op { type: "SumSqrElements" input: "rows" output: "loss" })");
}

constexpr char kGather[] =
    R"(op { type: "Gather" input: ["table", "ids"] output: "rows" })";
constexpr char kBags[] = R"(op { type: "SparseLengthsSum"
    input: ["table", "ids", "lengths"] output: "rows" })";
constexpr char kColumns[] = R"(op { type: "Gather" input: ["table", "ids"]
    output: "rows" arg { name: "axis" i: 1 } })";

void FeedBatch(Workspace& workspace) {
  workspace.Feed("ids", Tensor::Of<int32_t>({6}, {5, 0, 5, 7, 5, 0}));
  workspace.Feed("lengths", Tensor::Of<int32_t>({2}, {4, 2}));
}

TEST(SparseTraining, EqualsTheDenseUpdateAlthoughIndicesRepeat) {
  for (const Optimizer optimizer : {Optimizer::kAdam, Optimizer::kAdagrad}) {
    for (const char* lookup : {kGather, kBags, kColumns}) {
      // A limit on the gradient's length takes the dense path.
      const auto trained = [&](double clip) {
        Workspace workspace;
        workspace.FeedParameter("table", Table(9, 2000));
        FeedBatch(workspace);
        Trainer trainer(workspace, Model(lookup),
                        {.loss = "loss",
                         .optimizer = optimizer,
                         .learning_rate = 0.1,
                         .clip = clip,
                         .net = {.threads = 2}});
        for (int i = 0; i < 3; ++i) trainer.Step();
        return workspace.Fetch("table").ToVector<double>();
      };
      const std::vector<double> sparse = trained(0);
      EXPECT_THAT(sparse, Pointwise(DoubleNear(1e-7), trained(1e30))) << lookup;
      EXPECT_NE(sparse, Table(9, 2000).ToVector<double>());
    }
  }
}

TEST(SparseTraining, NeedsNoRoomOfTheTablesSize) {
  for (const Optimizer optimizer : {Optimizer::kAdam, Optimizer::kAdagrad}) {
    for (const char* lookup : {kGather, kBags}) {
      Workspace workspace;
      workspace.FeedParameter("table", Table(50'000, 16));
      FeedBatch(workspace);
      Trainer trainer(workspace, Model(lookup),
                      {.loss = "loss", .optimizer = optimizer});
      const double first = trainer.Step();
      EXPECT_LT(trainer.Step(), first);
      for (const Trainer::Part& part : trainer.parts()) {
        Net net(workspace, part.def);
        net.Run();
        EXPECT_LT(net.arena_bytes(), 10'000) << lookup;
      }
    }
  }
}

}  // namespace
}  // namespace doppio
