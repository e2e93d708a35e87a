// Nets on the CUDA device: placement, replay and training.

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "doppio/proto/net_file.h"
#include "doppio/tests/cuda/device.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/inspect/summary.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

// Placement.

std::vector<std::string> Steps(Net& net) {
  std::vector<std::string> steps;
  for (const StepProfile& step : net.Profile())
    steps.push_back(step.type + " " + step.device);
  return steps;
}

constexpr char kWithFallback[] = R"(
  op { type: "Sqr" input: "x" output: "a" }
  op { type: "TopK" input: "a" output: ["b", "i"] arg { name: "k" i: 2 } }
  op { type: "Negative" input: "b" output: "y" }
  external_output: "y")";

TEST(Placement, WhatHasNoKernelRunsOnTheCpu) {
  Workspace w;
  const NetDef def = ParseNet(kWithFallback +
                              std::string(" device_option { device_type: 1 }"));
  Cuda();
  Net net(w, def);
  for (const float x : {3, 4, 5, 6}) {
    w.Feed("x", Tensor::Of<float>({3}, {1, x, 2}));
    net.Run();
    EXPECT_THAT(w.Fetch("y").ToVector<float>(), ElementsAre(-x * x, -4));
  }
  EXPECT_THAT(Steps(net), ElementsAre("Copy cuda", "Formula cuda", "Copy cuda",
                                      "TopK cpu", "Copy cuda", "Formula cuda"));
  const Summary summary = Summarize(def, w, {}, &Cuda());
  EXPECT_THAT(summary.layers[0].devices, ElementsAre("cuda"));
  EXPECT_THAT(summary.layers[1].devices, ElementsAre("cpu"));
}

TEST(Placement, AnOperatorCanNameItsOwnDevice) {
  Workspace w;
  w.Feed("x", Tensor::Of<float>({2}, {3, 4}).To(Cuda().memory()));
  Net net(w, ParseNet(R"(
    op { type: "Sqr" input: "x" output: "a" device_option { device_type: 1 } }
    op { type: "Negative" input: "a" output: "y" })"));
  EXPECT_THAT(Steps(net),
              ElementsAre("Formula cuda", "Copy cuda", "Formula cpu"));
  EXPECT_THAT(w.Get("y").ToVector<float>(), ElementsAre(-9, -16));
}

TEST(Placement, BlobsAreSavedAndLoaded) {
  const TemporaryFolder folder;
  const Arguments file = {{"db", folder / "w.npz"}, {"absolute_path", 1}};
  const Registry registry = WithFileOperators(DefaultRegistry());
  Workspace w(registry), later(registry);
  w.Feed("x", Tensor::Of<float>({2}, {3, 4}));
  w.Run(MakeNet({MakeOperator("Sqr", {"x"}, {"y"}),
                 MakeOperator("Save", {"y"}, {}, file)}),
        {.device = &Cuda()});
  later.Run(MakeNet({MakeOperator("Load", {}, {"y"}, file),
                     MakeOperator("Sqrt", {"y"}, {"z"})}),
            {.device = &Cuda()});
  EXPECT_EQ(&later.Get("z").memory(), &Cuda().memory());
  EXPECT_THAT(later.Fetch("z").ToVector<float>(), ElementsAre(3, 4));
}

// One that does not fit a kernel's parameters.
TEST(Placement, AVeryLongFormulaRunsOnTheCpu) {
  std::string formula = "x -> x";
  for (int i = 1; i <= 100; ++i) formula += fmt::format(" + {}", i);
  Workspace w;
  w.Feed("x", Tensor::Scalar(1.0F));
  Net net(
      w,
      MakeNet({MakeOperator("Formula", {"x"}, {"y"}, {{"formula", formula}})}),
      {.device = &Cuda()});
  EXPECT_THAT(Steps(net), ElementsAre("Formula cpu"));
  EXPECT_THAT(w.Fetch("y").ToVector<float>(), ElementsAre(5051));
}

// Replay. State reaches the device in a net's first run, and the third is
// recorded.

constexpr char kAccumulate[] = R"(
  op { type: "PickLabels" input: ["x", "labels"] output: "picked" }
  op { type: "SumElements" input: "picked" output: "sum" }
  op { type: "Add" input: ["total", "sum"] output: "total" }
  op { type: "Iter" input: "runs" output: "runs" }
  external_output: "total")";

class Replay : public testing::Test {
 protected:
  Replay() {
    w_.Feed("x", Tensor::Of<float>({2, 2}, {1, 2, 10, 20}));
    w_.Feed("total", Tensor::Scalar(0.0F));
    w_.Feed("runs", Tensor::Of<int64_t>({1}, {0}));
  }
  float Run(int32_t first, int32_t second) {
    w_.Feed("labels", Tensor::Of<int32_t>({2}, {first, second}));
    net_.Run();
    return w_.Fetch("total").data<float>()[0];
  }
  void WarmUp() {
    for (int run = 1; run <= 4; ++run) EXPECT_EQ(Run(0, 0), 11 * run);
  }

  Workspace w_;
  Net net_ = Net(w_, ParseNet(kAccumulate), {.device = &Cuda()});
};

TEST_F(Replay, SeesNewDataAndNewAddresses) {
  WarmUp();
  EXPECT_EQ(Run(1, 1), 66);
  float total = 66;
  for (const float scale : {1, 2}) {
    w_.Feed(
        "x",
        Tensor::Of<float>({2, 2}, {scale, 0, scale, 0}).To(Cuda().memory()));
    for (int run = 0; run < 3; ++run) EXPECT_EQ(Run(0, 0), total += 2 * scale);
  }
}

TEST_F(Replay, BadDataChangesNoState) {
  WarmUp();
  EXPECT_THAT([&] { Run(0, 7); },
              ThrowsMessage<Error>(AllOf(HasSubstr("op 0 PickLabels"),
                                         HasSubstr("label 7 in row 1"))));
  EXPECT_EQ(Run(0, 0), 55);
  EXPECT_THAT(w_.Fetch("runs").ToVector<int64_t>(), ElementsAre(5));
}

TEST(Varying, RandomNumbersAndHostValuesAreNotFrozen) {
  const NetDef def = ParseNet(R"(
    op { type: "Sqr" input: "x" output: "a" }
    op { type: "Dropout" input: "a" output: "b" }
    op { type: "ConstantFill" input: ["x", "v"] output: "c" }
    op { type: "Add" input: ["b", "c"] output: "y" })");
  Workspace cpu, gpu;
  Net on_cpu(cpu, def), on_gpu(gpu, def, {.device = &Cuda()});
  for (const float v : {1, 2, 3, 4}) {
    for (Workspace* w : {&cpu, &gpu}) {
      w->Feed("x", Tensor::Of<float>({30}, std::vector<float>(30, 2)));
      w->Feed("v", Tensor::Of<float>({1}, {v}));
    }
    on_cpu.Run();
    on_gpu.Run();
    EXPECT_EQ(gpu.Fetch("y"), cpu.Fetch("y"));
  }
}

TEST(Threads, ShareWeights) {
  Workspace weights;
  weights.FeedParameter("W", Tensor::Of<float>({2, 2}, {1, 2, 3, 4}));
  const NetDef def = MakeNet({MakeOperator("MatMul", {"x", "W"}, {"h"}),
                              MakeOperator("Sqr", {"h"}, {"y"})});
  std::vector<std::jthread> threads;
  for (const float x : {1, 2, 3}) {
    threads.emplace_back([&, x] {
      Workspace w(&weights);
      Net net(w, def, {.device = &Cuda()});
      for (int run = 0; run < 20; ++run) {
        w.Feed("x", Tensor::Of<float>({1, 2}, {x, 0}));
        net.Run();
        EXPECT_THAT(w.Fetch("y").ToVector<float>(),
                    ElementsAre(x * x, 4 * x * x));
      }
    });
  }
}

// Training.

// The examples lie beside a packed test.
NetDef Example(const std::string& name) {
  const std::filesystem::path here = "examples/" + name;
  return ReadNet(std::filesystem::exists(here) ? here
                                               : DOPPIO_SOURCE_DIR / here);
}

struct Training {
  Training(const std::string& example, Optimizer optimizer,
           const Device& device) {
    NetDef init = Example(example + "/init.pbtxt");
    // The emulator is slow, so the autoencoder's hidden layers get a tenth.
    for (OperatorDef& op : *init.mutable_op()) {
      for (int64_t& extent : *op.mutable_arg(0)->mutable_ints())
        if (extent % 250 == 0) extent /= 10;
    }
    Workspace made;
    made.Run(init, {.device = &device});
    for (const OperatorDef& op : init.op())
      workspace.FeedParameter(op.output(0), made.Fetch(op.output(0)));
    Feed(0);
    trainer.emplace(workspace, Example(example + "/model.pbtxt"),
                    TrainingOptions{.loss = "loss",
                                    .optimizer = optimizer,
                                    .kfac = {.damping = 0.1,
                                             .statistics_period = 2,
                                             .inverse_period = 3},
                                    .net = {.device = &device, .threads = 1}});
  }
  void Feed(int64_t seed) {
    const std::vector<Tensor> batch =
        Draw({Integers({4, 28, 28}, 0, 256), Integers({4}, 0, 10)},
             DType::kFloat32, seed);
    workspace.Feed("images", batch[0].Cast(DType::kUInt8));
    workspace.Feed("labels", batch[1].Cast(DType::kUInt8));
  }
  double Step() {
    Feed(trainer->steps());
    return trainer->Step();
  }

  Workspace workspace;
  std::optional<Trainer> trainer;
};

void ExpectTrainingOnDevice(const std::string& example, Optimizer optimizer) {
  Training cpu(example, optimizer, CpuDevice()),
      gpu(example, optimizer, Cuda());
  for (int step = 0; step < 6; ++step) {
    const double expected = cpu.Step();
    const emulator::Controls before =
        emulated ? *emulated : emulator::Controls();
    EXPECT_NEAR(gpu.Step(), expected, 1e-4 * expected) << "step " << step;
    if (!emulated || step < 5) continue;
    // The loss, and the count of steps, which this test asks for too.
    EXPECT_EQ(emulated->downloaded_bytes - before.downloaded_bytes, 4 + 2 * 8);
    EXPECT_EQ(emulated->calls, before.calls);
    EXPECT_EQ(emulated->replays - before.replays, 2);
    EXPECT_EQ(emulated->allocations, before.allocations);
  }
  for (const Trainer::Part& part : gpu.trainer->parts()) {
    Net net(gpu.workspace, part.def, {.device = &Cuda()});
    std::vector<std::string> elsewhere;
    for (const StepProfile& step : net.Profile()) {
      if (step.device != "cuda")
        elsewhere.push_back(step.type + " of " + step.place);
    }
    EXPECT_THAT(elsewhere, IsEmpty()) << part.def.name();
  }
}

TEST(Trains, TheClassifier) {
  ExpectTrainingOnDevice("classifier", Optimizer::kAdam);
}
TEST(Trains, LeNet) { ExpectTrainingOnDevice("lenet", Optimizer::kAdam); }
TEST(Trains, TheAutoencoderByKfac) {
  ExpectTrainingOnDevice("autoencoder", Optimizer::kKfac);
}

// What only the emulator can show.

class Emulated : public Replay {
 protected:
  void SetUp() override {
    if (!emulated) GTEST_SKIP() << "it needs the emulator";
    *emulated = {};
  }
  void TearDown() override {
    if (emulated) *emulated = {};
    unsetenv("DOPPIO_TF32");
  }
  static void ExpectConvolutions() {
    const Arguments args = {{"pad", 1}, {"group", 2}};
    const Sample x = Any({2, 4, 5, 6}), w = Any({6, 2, 3, 2});
    ExpectAgreement({DType::kFloat32},
                    {{"Conv", {x, w}, args},
                     {"ConvGradient", {x, w, Any({2, 6, 5, 7})}, args, 3}});
  }
};

TEST_F(Emulated, AWarmNetQueuesOnlyRecordings) {
  WarmUp();
  *emulated = {};
  net_.Run();
  EXPECT_EQ(emulated->calls, 0);
  EXPECT_EQ(emulated->replays, 2);
  EXPECT_EQ(emulated->waits, 2);
}

TEST_F(Emulated, RunsOnIfRecordingFails) {
  emulated->spoils_recordings = true;
  WarmUp();
  EXPECT_EQ(emulated->replays, 0);
}

TEST_F(Emulated, ConvolvesWithCudnnOrWithout) {
  emulated->refuses_convolutions = true;
  ExpectConvolutions();
  EXPECT_EQ(emulated->convolutions, 0);
  emulated->refuses_convolutions = false;
  ExpectConvolutions();
  EXPECT_GT(emulated->convolutions, 0);
}

TEST_F(Emulated, UsesTf32OnlyIfAsked) {
  const auto run = [] {
    ExpectAgreement({DType::kFloat32},
                    {{"MatMul", {Any({2, 3}), Any({3, 2})}}});
    const int64_t for_products = std::exchange(emulated->tf32_calls, 0);
    ExpectConvolutions();
    return std::pair(for_products > 0,
                     std::exchange(emulated->tf32_calls, 0) > 0);
  };
  EXPECT_EQ(run(), std::pair(false, false));
  setenv("DOPPIO_TF32", "1", 1);
  EXPECT_EQ(run(), std::pair(true, true));
  setenv("DOPPIO_TF32", "yes", 1);
  EXPECT_THAT([&] { Run(0, 0); },
              ThrowsMessage<Error>(HasSubstr("must be 0 or 1")));
}

TEST_F(Emulated, ThePoolReusesBlocksAndGivesThemUpForRoom) {
  const auto allocate = [](int64_t mebibytes) {
    return AllocateBuffer(mebibytes << 20, Cuda().memory());
  };
  allocate(1200);
  allocate(1199);
  EXPECT_EQ(emulated->allocations, 1);
  const Buffer larger = allocate(1500);
  EXPECT_THAT([&] { allocate(1200); },
              ThrowsMessage<Error>(HasSubstr("out of memory")));
}

}  // namespace
}  // namespace doppio
