// Training on the CUDA device, step by step beside the CPU.

#include <filesystem>
#include <map>

#include "doppio/proto/net_file.h"
#include "doppio/tests/cuda/device.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

// The examples lie beside a packed test.
NetDef ExampleNet(const std::string& name) {
  const std::filesystem::path here = "examples/" + name;
  return ReadNet(std::filesystem::exists(here) ? here
                                               : DOPPIO_SOURCE_DIR / here);
}

struct Task {
  NetDef model;
  std::map<std::string, Tensor> weights;
  std::map<std::string, Sample> data;
  // One before the updates, and one more after each check of their own.
  int recordings = 2;
};

Task FromExample(const std::string& example) {
  Task task = {ExampleNet(example + "/model.pbtxt"),
               {},
               {{"images", Integers({4, 28, 28}, 0, 256).As(DType::kUInt8)},
                {"labels", Integers({4}, 0, 10).As(DType::kUInt8)}}};
  NetDef init = ExampleNet(example + "/init.pbtxt");
  // The emulator is slow, so the autoencoder's hidden layers get a tenth.
  for (OperatorDef& op : *init.mutable_op()) {
    for (int64_t& extent : *op.mutable_arg(0)->mutable_ints())
      if (extent % 250 == 0) extent /= 10;
  }
  Workspace made;
  made.Run(init, {.device = &Cuda()});
  for (const OperatorDef& op : init.op())
    task.weights[op.output(0)] = made.Fetch(op.output(0));
  return task;
}

Task WithDrawnWeights(const std::string& model,
                      const std::map<std::string, Shape>& weights,
                      std::map<std::string, Sample> data) {
  Task task = {ParseNet(model), {}, std::move(data)};
  for (int64_t seed = 0; const auto& [name, shape] : weights)
    task.weights[name] = Draw({Any(shape)}, DType::kFloat32, ++seed)[0];
  return task;
}

struct Training {
  Training(const Task& given, Optimizer optimizer, const Device& device)
      : task(given) {
    for (const auto& [name, tensor] : task.weights)
      workspace.FeedParameter(name, tensor);
    Feed(0);
    trainer.emplace(workspace, task.model,
                    TrainingOptions{.loss = "loss",
                                    .optimizer = optimizer,
                                    .kfac = {.damping = 0.1,
                                             .statistics_period = 2,
                                             .inverse_period = 3},
                                    .net = {.device = &device, .threads = 1}});
  }
  void Feed(int64_t seed) {
    for (const auto& [name, sample] : task.data)
      workspace.Feed(name, Draw({sample}, DType::kFloat32, seed)[0]);
  }
  double Step() {
    Feed(trainer->steps());
    return trainer->Step();
  }

  const Task& task;
  Workspace workspace;
  std::optional<Trainer> trainer;
};

void ExpectTrainingOnDevice(const Task& task, Optimizer optimizer) {
  Training cpu(task, optimizer, CpuDevice()), gpu(task, optimizer, Cuda());
  for (int step = 0; step < 6; ++step) {
    const double expected = cpu.Step();
    const emulator::Controls before =
        emulated ? *emulated : emulator::Controls();
    EXPECT_NEAR(gpu.Step(), expected, 1e-4 * expected) << "step " << step;
    if (!emulated || step < 5) continue;
    // The loss, and the count of steps, which this test asks for too.
    EXPECT_EQ(emulated->downloaded_bytes - before.downloaded_bytes, 4 + 2 * 8);
    EXPECT_EQ(emulated->calls, before.calls);
    EXPECT_EQ(emulated->replays - before.replays, task.recordings);
    EXPECT_EQ(emulated->allocations, before.allocations);
  }
  for (const Trainer::Part& part : gpu.trainer->parts()) {
    Net net(gpu.workspace, part.def, {.device = &Cuda()});
    std::vector<std::string> slow;
    for (const StepProfile& step : net.Profile()) {
      if (step.device != "cuda" || !step.fallback.empty())
        slow.push_back(step.type + " of " + step.place);
    }
    EXPECT_THAT(slow, testing::IsEmpty()) << part.def.name();
  }
}

TEST(Trains, TheClassifier) {
  ExpectTrainingOnDevice(FromExample("classifier"), Optimizer::kAdam);
}

TEST(Trains, LeNet) {
  ExpectTrainingOnDevice(FromExample("lenet"), Optimizer::kAdam);
}

TEST(Trains, TheAutoencoderByKfac) {
  ExpectTrainingOnDevice(FromExample("autoencoder"), Optimizer::kKfac);
}

TEST(Trains, ATextEncoder) {
  Task task = WithDrawnWeights(
      R"(op { type: "Gather" input: ["words", "tokens"] output: "x" }
         op { type: "Add" input: ["x", "places"] output: "x" }
         op { type: "LayerNorm" input: "x" output: ["x", "mean", "deviation"] arg { name: "axis" i: 2 } }
         op { type: "BatchMatMul" input: ["x", "query"] output: "q" }
         op { type: "BatchMatMul" input: ["q", "x"] output: "scores" arg { name: "trans_b" i: 1 } }
         op { type: "Cast" input: "mask" output: "seen" }
         op { type: "Formula" input: ["scores", "seen"] output: "scores"
              arg { name: "formula" s: "s, seen -> s / 4 + 1000 * seen - 1000" } }
         op { type: "Softmax" input: "scores" output: "shares" arg { name: "axis" i: 2 } }
         op { type: "BatchMatMul" input: ["shares", "x"] output: "y" }
         op { type: "Gelu" input: "y" output: "y" }
         op { type: "Gather" input: ["y", "first"] output: "y" arg { name: "axis" i: 1 } }
         op { type: "SoftmaxWithLoss" input: ["y", "labels"] output: ["p", "loss"] })",
      {{"words", {20, 8}}, {"places", {30, 8}}, {"query", {8, 8}}},
      {{"tokens", Integers({4, 30}, 0, 20)},
       {"mask", Booleans({4, 1, 30})},
       {"first", Integers({}, 0, 1)},
       {"labels", Integers({4}, 0, 8)}});
  task.recordings = 3;  // The update of the table checks its indices.
  ExpectTrainingOnDevice(task, Optimizer::kAdam);
}

TEST(Trains, AnLstm) {
  const Task task = WithDrawnWeights(
      R"(op { type: "LSTM" input: ["x", "W", "R", "B"] output: "y"
              arg { name: "direction" s: "bidirectional" } }
         op { type: "ReduceFrontMean" input: "y" output: "y" }
         op { type: "SoftmaxWithLoss" input: ["y", "labels"] output: ["p", "loss"] })",
      {{"W", {2, 12, 5}}, {"R", {2, 12, 3}}, {"B", {2, 24}}},
      {{"x", Any({7, 4, 5})}, {"labels", Integers({4}, 0, 6)}});
  ExpectTrainingOnDevice(task, Optimizer::kAdagrad);
}

TEST(Trains, ThroughAScan) {
  const Task task = WithDrawnWeights(
      R"(op { type: "Scan" input: ["h0", "tokens"] output: "h"
              arg { name: "num_carried" i: 1 }
              arg { name: "body" n {
                external_input: ["h", "token"] external_output: "h"
                op { type: "Gather" input: ["words", "token"] output: "x" }
                op { type: "MatMul" input: ["h", "R"] output: "h" }
                op { type: "Add" input: ["h", "x"] output: "h" }
                op { type: "Tanh" input: "h" output: "h" } } } }
         op { type: "SoftmaxWithLoss" input: ["h", "labels"] output: ["p", "loss"] })",
      {{"words", {20, 6}}, {"R", {6, 6}}, {"h0", {4, 6}}},
      {{"tokens", Integers({7, 4}, 0, 20)}, {"labels", Integers({4}, 0, 6)}});
  ExpectTrainingOnDevice(task, Optimizer::kAdam);
}

}  // namespace
}  // namespace doppio
