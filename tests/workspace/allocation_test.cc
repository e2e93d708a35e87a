#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <optional>

#include "../../examples/register_allocation/learn/observation.h"
#include "doppio/core/random.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/count_allocations.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

int64_t Threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       {});
}

NetDef Model() {
  return ParseNet(R"(
    op { type: "Conv" input: ["images", "filters"] output: "h" arg { name: "kernel" i: 3 } }
    op { type: "MaxPool" input: "h" output: "h" arg { name: "kernel" i: 2 } }
    op { type: "FC" input: ["h", "w", "b"] output: "h" }
    op { type: "Gelu" input: "h" output: "h" }
    op { type: "SoftmaxWithLoss" input: ["h", "labels"] output: ["p", "entropy"] }
    op { type: "Gram" input: "h" output: "a" }
    op { type: "Cholesky" input: "a" output: ["l", "info"] })");
}

void FeedModel(Workspace& workspace, int64_t n) {
  const auto random = [](const Shape& shape) {
    Tensor tensor(DType::kFloat32, shape);
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.data<float>()[i] = static_cast<float>(Random(1).Normal(i) / 8);
    return tensor;
  };
  workspace.Feed("images", random({2 * n, 2, 5, 5}));
  workspace.Feed("labels", Tensor::Zeros(DType::kInt32, {2 * n}));
  workspace.FeedParameter("filters", random({n, 2, 3, 3}));
  workspace.FeedParameter("w", random({n, 4 * n}));
  workspace.FeedParameter("b", random({n}));
}

TEST(Allocation, DoesNotGrowWithTheLengthOfAScan) {
  const NetDef def = WithBackwardPass(ParseNet(R"(
    op { type: "Scan" input: ["h0", "x"] output: "y" arg { name: "num_carried" i: 1 }
      arg { name: "body" n { external_input: ["h", "row"] external_output: "h"
        op { type: "MatMul" input: ["h", "w"] output: "h" }
        op { type: "Mul" input: ["h", "row"] output: "h" } } } })"),
                                      {{"y"}}, {{"w"}});
  const auto first_run = [&](int64_t length) {
    Workspace workspace;
    workspace.Feed("h0", Tensor::Zeros(DType::kFloat32, {2, 20}));
    workspace.Feed("w", Tensor::Zeros(DType::kFloat32, {20, 20}));
    workspace.Feed("x", Tensor::Zeros(DType::kFloat32, {length}));
    std::optional<Net> net;
    const int64_t count = AllocationsIn([&] {
      net.emplace(workspace, def, NetOptions{.threads = 1});
      net->Run();
    });
    EXPECT_EQ(AllocationsIn([&] { net->Run(); }), 0);
    return count;
  };
  first_run(7);  // The thread's scratch memory is made once.
  EXPECT_EQ(first_run(7), first_run(7000));
}

TEST(Allocation, IsCountedInEveryForm) {
  EXPECT_GT(AllocationsIn([] { const Tensor aligned(DType::kFloat32, {100}); }),
            0);
  EXPECT_GT(AllocationsIn([] { ParseNet("op { type: 'Relu' }"); }), 0);
}

// Before any test that may start the team.
TEST(Allocation, ASmallNetStartsNoThread) {
  Workspace workspace;
  FeedModel(workspace, 2);
  const int64_t before = Threads();
  workspace.Run(WithBackwardPass(Model(), {{"entropy", ""}}, {{"w", ""}}),
                {.outputs = {"w_grad", "l"}, .threads = 4});
  EXPECT_EQ(Threads(), before);
  FeedModel(workspace, 200);
  workspace.Run(Model(), {.outputs = {"entropy"}, .threads = 4});
  EXPECT_GT(Threads(), before);
}

// The first run meets matrices that take every short cut, or are refused.
TEST(Allocation, NoneInLinearAlgebraWhateverTheValues) {
  const NetDef def = WithBackwardPass(
      ParseNet(R"(
    op { type: "Gram" input: "a" output: "square" }
    op { type: "Eigh" input: "square" output: ["w", "v"] }
    op { type: "SVD" input: "a" output: ["u", "s", "vh"] }
    op { type: "QR" input: "a" output: ["q", "r"] }
    op { type: "SLogDet" input: "square" output: ["sign", "log"] }
    op { type: "MatrixExp" input: "square" output: "exp" }
    op { type: "LeastSquares" input: ["a", "a"] output: ["x", "rest", "rank"] }
    op { type: "Cholesky" input: "square" output: ["l", "info"] }
    op { type: "CholeskyUpdate" input: ["l", "vh"] output: ["new_l", "new_info"] })"),
      {{"v"}, {"u"}, {"q"}, {"log"}, {"exp"}, {"x"}, {"new_l"}}, {{"a"}});
  for (const DType type : {DType::kFloat32, DType::kComplex128}) {
    for (const Shape& shape :
         {Shape{37, 4, 3}, Shape{3, 90, 40}, Shape{230, 210}}) {
      Workspace workspace;
      Tensor values = Tensor::Zeros(DType::kFloat64, shape);
      values.data<double>()[0] = NAN;
      workspace.Feed("a", values.Cast(type));
      Net net(workspace, def, {.outputs = {"a_grad"}, .threads = 2});
      net.Run();
      for (int64_t i = 0; i < values.size(); ++i) {
        values.data<double>()[i] = Random(1).Normal(i) / 16;
      }
      workspace.Feed("a", values.Cast(type));
      EXPECT_EQ(AllocationsIn([&] { net.Run(); }), 0)
          << values.type().ToString();
    }
  }
}

TEST(Allocation, NoneAfterTheFirstRun) {
  const NetDef def = WithBackwardPass(Model(), {{"entropy", ""}, {"l", ""}},
                                      {{"w", ""}, {"filters", ""}});
  for (const int64_t n : {2, 33, 200}) {
    for (const int threads : {1, 2}) {
      Workspace workspace;
      FeedModel(workspace, n);
      const Tensor images = workspace.Fetch("images");
      Net net(
          workspace, def,
          {.outputs = {"w_grad", "filters_grad", "info"}, .threads = threads});
      net.Run();
      const auto serve = [&] {
        workspace.Feed("images", images);
        net.Run();
        net.Run();
      };
      EXPECT_EQ(AllocationsIn(serve), 0) << n << " on " << threads;
    }
  }
}

TEST(Allocation, NoneAtShapesSeenLately) {
  Workspace workspace;
  FeedModel(workspace, 8);
  NetDef def = Model();
  // A second stage, whose shape depends on computed data.
  for (const OperatorDef& op :
       {MakeOperator("ReduceMax", {"labels"}, {"most"}),
        MakeOperator("ConstantFill", {"most"}, {"filled"},
                     {{"input_as_shape", 1}}),
        MakeOperator("Softmax", {"h"}, {"scores"})}) {
    *def.add_op() = op;
  }
  Net net(workspace, def, {.outputs = {"entropy", "filled", "scores"}});
  std::vector<std::pair<Tensor, Tensor>> batches;
  for (const int64_t rows : {3, 1, 40, 7, 16}) {
    batches.emplace_back(Tensor::Zeros(DType::kFloat32, {rows, 2, 5, 5}),
                         Tensor::Zeros(DType::kInt32, {rows}));
  }
  const auto serve = [&] {
    for (const auto& [images, labels] : batches) {
      workspace.Feed("images", images);
      workspace.Feed("labels", labels);
      net.Run();
    }
  };
  serve();
  EXPECT_EQ(AllocationsIn(serve), 0);
}

TEST(Allocation, NoneInATrainingStep) {
  Workspace workspace;
  FeedModel(workspace, 40);
  Trainer trainer(workspace, Model(), {.loss = "entropy"});
  trainer.Step();
  EXPECT_EQ(AllocationsIn([&] { trainer.Step(); }), 0);
}

TEST(Allocation, NoneInAPredictionWithOtherBuffers) {
  Workspace workspace;
  FeedModel(workspace, 40);
  const Predictor predictor(workspace, Model(),
                            {.inputs = {"images"}, .outputs = {"h"}});
  const Tensor first[] = {workspace.Fetch("images")}, second[] = {first[0]};
  std::vector<Tensor> results = predictor.Run(first), more = results;
  predictor.Run(first, results);
  EXPECT_EQ(AllocationsIn([&] { predictor.Run(second, more); }), 0);
  EXPECT_EQ(more, results);
}

TEST(Allocation, NoneInAPolicysDecision) {
  layers::Model model;
  const auto boundaries = [](size_t) { return std::vector<double>(999, 0.5); };
  const auto [logits, mask] =
      policy::AddSlotPolicy(model, regalloc::PolicyOptions(boundaries));
  model.Output("action", model.Op("CategoricalMode", {logits, mask}));
  Net net(model.workspace(), model.InferenceNet());
  const auto decide = [&](const NamedTensors& seen) {
    for (const auto& [name, tensor] : seen)
      model.workspace().Feed(name, tensor);
    net.Run();
  };
  decide(policy::RandomSample(regalloc::Specs(), {1}));
  const NamedTensors next = policy::RandomSample(regalloc::Specs(), {1}, 1);
  EXPECT_EQ(AllocationsIn([&] { decide(next); }), 0);
}

}  // namespace
}  // namespace doppio
