// Nets of several stages, and how memory grows with a net's length.

#include <gmock/gmock.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor Filled(const Shape& shape, float value) {
  return Tensor::Of(shape, std::vector<float>(shape.size(), value));
}

double BytesInUse() {
  const struct mallinfo2 info = mallinfo2();
  return static_cast<double>(info.uordblks + info.hblkhd);
}

// What a net holds on to after two runs, in units of `unit` bytes.
double HeldBy(Workspace& workspace, const NetDef& def, int64_t unit) {
  const double before = BytesInUse();
  Net net(workspace, def, {.threads = 1});
  net.Run();
  net.Run();
  return (BytesInUse() - before) / static_cast<double>(unit);
}

TEST(Stages, AFailureUndoesTheStateOfEarlierOnes) {
  float count = 1;
  Workspace workspace;
  workspace.Feed("count", Tensor::Borrow(DType::kFloat32, {1}, &count));
  workspace.Feed("x", Tensor::Of<float>({2}, {NAN, 1}));
  workspace.Feed("mask", Tensor::Of<bool>({2}, {true, true}));
  Net net(workspace, ParseNet(R"(
    op { type: "Add" input: ["count", "count"] output: "count" }
    op { type: "BooleanMask" input: ["x", "mask"] output: "some" }
    op { type: "EnforceFinite" input: "some" })"));
  EXPECT_THAT(ErrorOf([&] { net.Run(); }), HasSubstr("not finite"));
  EXPECT_EQ(count, 1);
  workspace.Feed("mask", Tensor::Of<bool>({2}, {false, true}));
  net.Run();
  EXPECT_EQ(count, 2);
}

TEST(Stages, OneThatFailsLeavesStateThatAnEarlierOneRead) {
  Workspace workspace;
  const Tensor before = Tensor::Of<float>({2}, {1, 2});
  workspace.Feed("s", before);
  workspace.Feed("x", Tensor::Of<float>({2}, {NAN, 1}));
  workspace.Feed("k", Tensor::Of<int64_t>({1}, {2}));
  Net net(workspace, MakeNet({MakeOperator("Add", {"s", "x"}, {"t"}),
                              MakeOperator("Abs", {"k"}, {"size"}),
                              MakeOperator("Reshape", {"t", "size"}, {"u"}),
                              MakeOperator("Negative", {"u"}, {"s"}),
                              MakeOperator("EnforceFinite", {"u"}, {})},
                             {"s"}));
  EXPECT_THROW(net.Run(), Error);
  EXPECT_EQ(workspace.Get("s"), before);
  workspace.Feed("x", before);
  net.Run();
  EXPECT_EQ(workspace.Get("s"), Tensor::Of<float>({2}, {-2, -4}));
}

TEST(Stages, AFailureAfterTheLastCheckUndoesNothing) {
  Workspace workspace;
  for (const char* name : {"a", "b"}) workspace.Feed(name, Filled({1}, 1));
  workspace.Feed("yes", Tensor::Of<bool>({}, {true}));
  Net net(workspace, ParseNet(R"(
    op { type: "Add" input: ["a", "a"] output: "a" }
    op { type: "If" input: "yes" arg { name: "then_net" n {} } }
    op { type: "EnforceFinite" input: "a" }
    op { type: "Add" input: ["b", "b"] output: "b" }
    op { type: "If" input: "a" arg { name: "then_net" n {} } })"));
  EXPECT_THAT(ErrorOf([&] { net.Run(); }), HasSubstr("bool"));
  for (const char* name : {"a", "b"})
    EXPECT_TRUE(workspace.Get(name) == Filled({1}, 2)) << name;
}

TEST(Stages, ReadWhatALoadBetweenThemWrote) {
  const TemporaryFolder folder;
  WriteTensors(folder / "w.npz", {{"w", Filled({3}, 7)}});
  const Registry registry = WithFileOperators(DefaultRegistry());
  Workspace workspace(registry);
  workspace.Run(MakeNet({MakeOperator("ConstantFill", {}, {"w"},
                                      {{"shape", {3}}, {"value", 1.0}}),
                         MakeOperator("Load", {}, {},
                                      {{"db", std::string(folder / "w.npz")},
                                       {"absolute_path", 1},
                                       {"load_all", 1}}),
                         MakeOperator("Add", {"w", "w"}, {"y"})},
                        {"y"}));
  EXPECT_TRUE(workspace.Get("y") == Filled({3}, 14));
}

TEST(Stages, ARefusedStepLeavesTheRunningMean) {
  Workspace workspace;
  for (const char* name : {"scale", "bias", "mean", "var"})
    workspace.FeedParameter(name, Filled({1}, 1));
  workspace.Feed("x", Tensor::Of<float>({2, 1, 1, 1}, {NAN, 1}));
  workspace.Feed("mask", Tensor::Of<bool>({2}, {true, true}));
  Trainer trainer(workspace, ParseNet(R"(
    op { type: "SpatialBN" input: ["x", "scale", "bias", "mean", "var"]
         output: ["y", "mean", "var", "saved_mean", "saved_var"] }
    op { type: "Not" input: "mask" output: "dropped" }
    op { type: "Not" input: "dropped" output: "taken" }
    op { type: "BooleanMask" input: ["y", "taken"] output: "some" }
    op { type: "SumSqrElements" input: "some" output: "loss" })"),
                  {.loss = "loss"});
  EXPECT_THAT(ErrorOf([&] { trainer.Step(); }), HasSubstr("not finite"));
  for (const char* name : {"mean", "var"})
    EXPECT_THAT(workspace.Get(name).ToVector<float>(), ElementsAre(1)) << name;
}

TEST(Stages, TakeTurnsWithMemory) {
  constexpr int kStages = 60;
  const Shape shape = {4, 1 << 16};
  Workspace workspace;
  workspace.Feed("x0", Filled(shape, 0));
  workspace.Feed("one", Filled({}, 1));
  workspace.Feed("mask0", Tensor::Of<bool>({4}, {true, true, true, true}));
  std::vector<OperatorDef> ops;
  for (int i = 0; i < kStages; ++i) {
    const auto name = [i](const char* stem, int later = 0) {
      return fmt::format("{}{}", stem, i + later);
    };
    ops.push_back(
        MakeOperator("And", {name("mask"), "mask0"}, {name("mask", 1)}));
    ops.push_back(
        MakeOperator("BooleanMask", {name("x"), name("mask", 1)}, {name("h")}));
    ops.push_back(MakeOperator("Add", {name("h"), "one"}, {name("x", 1)}));
  }
  const std::string last = fmt::format("x{}", kStages);
  EXPECT_LT(HeldBy(workspace, MakeNet(ops, {last}), shape.size() * 4), 16);
  EXPECT_TRUE(workspace.Get(last) == Filled(shape, kStages));
}

TEST(Growth, AGradientsTermsAreAddedAsTheyArise) {
  constexpr int kSteps = 100;
  const Shape shape = {kSteps, 4096};
  std::vector<OperatorDef> ops;
  for (int i = 0; i < kSteps; ++i) {
    ops.push_back(MakeOperator("Slice", {"x"}, {"row"},
                               {{"starts", {i, 0}}, {"ends", {i + 1, -1}}}));
    ops.push_back(MakeOperator("Add", {i ? "y" : "row", "row"}, {"y"}));
  }
  for (const auto& outputs : {std::vector<std::string>{}, {"y"}}) {
    Workspace workspace;
    workspace.Feed("x", Filled(shape, 0));
    const NetDef def =
        WithBackwardPass(MakeNet(ops, outputs), {{"y"}}, {{"x"}});
    EXPECT_LT(HeldBy(workspace, def, shape.size() * 4), 20) << outputs.size();
    const auto gradient = workspace.Get("x_grad").values<float>();
    EXPECT_EQ(std::ranges::count(gradient.first(4096), 2), 4096);
    EXPECT_EQ(std::ranges::count(gradient, 1), (kSteps - 1) * 4096);
  }
}

TEST(Growth, AWeightIsTransposedOnceForAllItsUses) {
  const Shape shape = {256, 256};
  std::vector<OperatorDef> ops;
  for (int i = 0; i < 100; ++i) {
    ops.push_back(MakeOperator("Transpose", {"w"}, {"t"}));
    ops.push_back(MakeOperator("MatMul", {i ? "y" : "x", "t"}, {"y"}));
  }
  const NetDef def = WithBackwardPass(MakeNet(ops, {"y"}), {{"y"}}, {{"w"}});
  for (const bool is_parameter : {false, true}) {
    Workspace workspace;
    workspace.Feed("x", Filled({1, 256}, 1));
    workspace.Feed("w", Filled(shape, 1.0f / 256));
    workspace.MutableBlob("w").set_is_parameter(is_parameter);
    EXPECT_LT(HeldBy(workspace, def, shape.size() * 4), 40) << is_parameter;
    EXPECT_TRUE(workspace.Get("w_grad") == Filled(shape, 100));
  }
}

TEST(Growth, EightNetsHoldOneTransposedAndPackedWeight) {
  Workspace weights;
  weights.FeedParameter("w", Filled({2048, 2048}, 1));
  const NetDef def = MakeNet({MakeOperator("Transpose", {"w"}, {"t"}),
                              MakeOperator("MatMul", {"x", "t"}, {"y"})},
                             {"y"});
  std::deque<Workspace> children;
  std::vector<Net> nets;
  const auto add_net = [&](int64_t rows) {
    children.emplace_back(&weights).Feed("x", Filled({rows, 2048}, 1));
    nets.emplace_back(children.back(), def).Run();
    EXPECT_EQ(children.back().Get("y"), Filled({rows, 2048}, 2048));
  };
  add_net(8);
  const double with_one = BytesInUse();
  for (int64_t rows = 1; rows < 8; ++rows) add_net(rows);
  EXPECT_LT(BytesInUse() - with_one, 2 << 20);
}

TEST(Growth, OnlyOperatorsThatMustAgreeAreMerged) {
  Workspace workspace;
  workspace.Feed("x", Filled({1000}, 1));
  const std::vector<double> ones(1000, 1);
  std::vector<double> others = ones;
  others.back() = 2;
  Net net(workspace,
          MakeNet({MakeOperator("UniformFill", {"x"}, {"a"}),
                   MakeOperator("UniformFill", {"x"}, {"b"}),
                   MakeOperator("EQ", {"a", "b"}, {"same_draws"}),
                   MakeOperator("GivenTensorFill", {}, {"c"},
                                {{"shape", {1000}}, {"values", ones}}),
                   MakeOperator("GivenTensorFill", {}, {"d"},
                                {{"shape", {1000}}, {"values", others}}),
                   MakeOperator("EQ", {"c", "d"}, {"same_fills"})},
                  {"same_draws", "same_fills"}));
  net.Run();
  EXPECT_EQ(
      std::ranges::count(workspace.Get("same_draws").values<bool>(), true), 0);
  EXPECT_EQ(
      std::ranges::count(workspace.Get("same_fills").values<bool>(), true),
      999);
}

}  // namespace
}  // namespace doppio
