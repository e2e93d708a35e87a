// Nets on the CUDA device: placement, replay and loops.

#include <cstdlib>
#include <thread>

#include "doppio/proto/net_file.h"
#include "doppio/tests/cuda/device.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/inspect/benchmark.h"
#include "doppio/workspace/inspect/summary.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/operators/files.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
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

// Several GPUs.

TEST(Gpus, EachHasItsNumberForAName) {
  EXPECT_THAT(Cuda().alias, testing::StartsWith("cuda:"));
  EXPECT_EQ(&FindDevice(Cuda().alias), &Cuda());
  EXPECT_THAT(
      [] { FindDevice("cuda:99"); },
      ThrowsMessage<Error>(HasSubstr("no device \"cuda:99\" here, only")));
  Workspace w;
  w.Feed("x", Tensor::Scalar(2.0F));
  EXPECT_THAT(
      [&] {
        w.Run(ParseNet(R"(op { type: "Sqr" input: "x" output: "y" }
                          device_option { device_type: 1 device_id: 99 })"));
      },
      ThrowsMessage<Error>(HasSubstr("no device \"cuda:99\"")));
}

// Whichever GPU a thread has chosen, or none, stays its choice.
TEST(Gpus, ARunLeavesTheThreadsContextAsItWas) {
  Cuda();
  const auto current = [] {
    if (emulated) return emulated->pushed_contexts != 0;
    void* context = nullptr;
    reinterpret_cast<int (*)(void**)>(
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetCurrent"))(&context);
    return context != nullptr;
  };
  std::jthread([&] {
    {
      Workspace w;
      w.Feed("x", Tensor::Of<float>({1, 1}, {4}));
      Net net(w,
              MakeNet({MakeOperator("MatMul", {"x", "x"}, {"a"}),
                       MakeOperator("Cholesky", {"a"}, {"y"})}),
              {.device = &Cuda()});
      for (int run = 0; run < 3; ++run) net.Run();
      EXPECT_THAT(w.Fetch("y").ToVector<float>(), ElementsAre(4));
      w.Feed("x", Tensor::Of<float>({1, 1}, {0}));
      EXPECT_THROW(net.Run(), Error);
    }
    EXPECT_FALSE(current());
  });
}

// Loops.

constexpr char kLookUpInALoop[] = R"(
  op { type: "Scan" input: ["sum", "rows"] output: ["total", "totals"]
       arg { name: "num_carried" i: 1 }
       arg { name: "body" n {
         external_input: ["sum", "row"] external_output: ["sum", "sum"]
         op { type: "GivenTensorFill" output: "factor"
              arg { name: "shape" ints: 2 } arg { name: "values" floats: [1, -1] } }
         op { type: "Gather" input: ["table", "row"] output: "x" }
         op { type: "Mul" input: ["x", "factor"] output: "x" }
         op { type: "Add" input: ["sum", "x"] output: "sum" } } } }
  external_output: ["total", "totals"])";

class Loops : public testing::Test {
 protected:
  Loops() {
    w_.Feed("sum", Tensor::Of<float>({2}, {0, 0}));
    w_.Feed("table", Tensor::Of<float>({2, 2}, {1, 2, 10, 20}));
  }
  std::vector<float> Run(const std::vector<int32_t>& rows) {
    w_.Feed("rows", Tensor::Of<int32_t>({std::ssize(rows)}, rows));
    net_.Run();
    return w_.Fetch("totals").ToVector<float>();
  }

  Workspace w_;
  Net net_ = Net(w_, ParseNet(kLookUpInALoop), {.device = &Cuda()});
};

TEST_F(Loops, AScanIsOneRecordingOnTheDevice) {
  for (int run = 0; run < 3; ++run)
    EXPECT_THAT(Run({0, 1, 1}), ElementsAre(1, -2, 11, -22, 21, -42));
  if (emulated) *emulated = {};
  EXPECT_THAT(Run({1, 0, 0}), ElementsAre(10, -20, 11, -22, 12, -24));
  if (emulated) {
    EXPECT_EQ(emulated->calls, 0);
    EXPECT_EQ(emulated->uploaded_bytes, (2 + 4 + 3) * 4);
    EXPECT_EQ(emulated->downloaded_bytes, 6 * 4);
  }
  EXPECT_THAT(Steps(net_),
              ElementsAre("Copy cuda", "Copy cuda", "Copy cuda", "Scan cuda"));
}

TEST_F(Loops, BadDataNamesTheFirstStepThatMeetsIt) {
  for (int run = 0; run < 4; ++run) {
    EXPECT_THAT(
        [&] { Run({0, 5, 7}); },
        ThrowsMessage<Error>(AllOf(HasSubstr("step 1"), HasSubstr("Gather"),
                                   HasSubstr("index 5"))));
    EXPECT_THAT(Run({0, 0, 0}), ElementsAre(1, -2, 2, -4, 3, -6));
  }
}

TEST_F(Loops, ARecurrentLayerWithLengthsStaysOnTheDevice) {
  const std::vector<std::string> names = {"x", "w", "r", "lengths"};
  const std::vector<Tensor> data = Draw(
      {Any({5, 3, 2}), Any({1, 6, 2}), Any({1, 6, 2}), Integers({3}, 0, 6)},
      DType::kFloat32);
  for (size_t i = 0; i < names.size(); ++i) w_.Feed(names[i], data[i]);
  const NetDef def =
      MakeNet({MakeOperator("GRU", {"x", "w", "r", "", "lengths"}, {"y"})});
  Net net(w_, def, {.device = &Cuda()});
  EXPECT_THAT(Steps(net), testing::Each(testing::EndsWith(" cuda")));
  EXPECT_THAT(Summarize(def, w_, {}, &Cuda()).layers[0].devices,
              ElementsAre("cuda"));
  EXPECT_EQ(Summarize(def, w_, {}, &Cuda()).multiply_adds,
            Summarize(def, w_, {}).multiply_adds);
}

TEST_F(Loops, ABodyThatNeedsTheCpuRunsThereWhole) {
  NetDef def = ParseNet(kLookUpInALoop);
  *def.mutable_op(0)->mutable_arg(1)->mutable_n()->add_op() =
      MakeOperator("TopK", {"sum"}, {"sum", "order"}, {{"k", 2}});
  w_.Feed("rows", Tensor::Of<int32_t>({1}, {1}));
  Net net(w_, def, {.device = &Cuda()});
  EXPECT_THAT(Steps(net), ElementsAre("Scan cpu"));
  EXPECT_THAT(w_.Fetch("total").ToVector<float>(), ElementsAre(10, -20));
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

TEST(State, ABadIndexIntoItStopsTheRunThere) {
  Workspace w;
  w.Feed("table", Tensor::Of<float>({2}, {0, 0}));
  w.Feed("count", Tensor::Scalar(0.0F));
  w.Feed("x", Tensor::Of<float>({2}, {1, 2}));
  Net net(w, ParseNet(R"(
    op { type: "SparseToDense" input: ["rows", "x", "table", "table"] output: "table" }
    op { type: "Formula" input: "count" output: "count"
         arg { name: "formula" s: "n -> n + 1" } })"),
          {.device = &Cuda()});
  for (const float runs : {1, 2, 3, 4}) {
    w.Feed("rows", Tensor::Of<int32_t>({2}, {1, 1}));
    net.Run();
    w.Feed("rows", Tensor::Of<int32_t>({2}, {0, 2}));
    EXPECT_THROW(net.Run(), Error);
    EXPECT_THAT(w.Fetch("table").ToVector<float>(), ElementsAre(0, 3 * runs));
    EXPECT_THAT(w.Fetch("count").ToVector<float>(), ElementsAre(runs));
  }
}

// Print cuts the net in two, so the second stage writes state that it does not
// read.
TEST(State, ABadIndexLeavesThatOfAnEarlierStage) {
  for (const Device* device : {&CpuDevice(), &Cuda()}) {
    for (
        const char* writer :
        {R"(op { type: "SparseToDense" input: ["rows", "t", "t", "t"] output: "s" })",
         R"(op { type: "SparseAdagrad" input: ["t", "t", "rows", "t", "rate"] output: ["s", "m"] })"}) {
      Workspace w;
      w.Feed("s", Tensor::Of<float>({2}, {1, 2}).To(device->memory()));
      w.Feed("rows", Tensor::Of<int32_t>({2}, {0, 2}));
      w.Feed("rate", Tensor::Scalar(-1.0F));
      const std::string first = R"(op { type: "Sqr" input: "s" output: "t" }
                                   op { type: "Print" input: "rate" })";
      EXPECT_THROW(w.Run(ParseNet(first + writer), {.device = device}), Error);
      EXPECT_THAT(w.Fetch("s").ToVector<float>(), ElementsAre(1, 2))
          << device->name << writer;
    }
  }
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

TEST_F(Emulated, NestedLoopsOfTooManyCallsAreNotRecorded) {
  for (const auto& [steps, replays] : {std::pair(10, 1), {230, 0}}) {
    Workspace w;
    w.Feed("h", Tensor::Scalar(0.0F));
    w.Feed("x", Tensor::Zeros(DType::kFloat32, {steps, steps}));
    Net net(w, ParseNet(R"(
      op { type: "Scan" input: ["h", "x"] output: "y" arg { name: "num_carried" i: 1 }
           arg { name: "body" n { external_input: ["h", "row"] external_output: "h"
        op { type: "Scan" input: ["h", "row"] output: "h" arg { name: "num_carried" i: 1 }
             arg { name: "body" n { external_input: ["h", "e"] external_output: "h"
          op { type: "Add" input: ["h", "e"] output: "h" } } } } } } })"),
            {.device = &Cuda()});
    *emulated = {};
    net.Run();
    net.Run();
    EXPECT_EQ(emulated->replays, replays);
  }
}

TEST_F(Emulated, RunsOnIfRecordingFails) {
  emulated->spoils_recordings = true;
  WarmUp();
  EXPECT_EQ(emulated->replays, 0);
}

TEST_F(Emulated, ConvolvesWithCudnnOrWithout) {
  emulated->refused_algorithms = ~0U;
  ExpectConvolutions();
  EXPECT_EQ(emulated->convolutions, 0);
  emulated->refused_algorithms = 0;
  ExpectConvolutions();
  EXPECT_GT(emulated->convolutions, 0);
}

TEST_F(Emulated, TriesEachAlgorithmBeforeItReportsAFallback) {
  Workspace w;
  const std::vector<Tensor> data =
      Draw({Any({1, 2, 4, 4}), Any({2, 2, 3, 3}), Any({1, 2, 2, 2})},
           DType::kFloat32);
  w.Feed("x", data[0]);
  w.Feed("w", data[1]);
  w.Feed("dy", data[2]);
  const auto report = [&] {
    Net net(w,
            MakeNet({MakeOperator("ConvGradient", {"x", "w", "dy"},
                                  {"dw", "db", "dx"})}),
            {.device = &Cuda()});
    return TimingAsText({.steps = net.Profile()});
  };
  emulated->refused_algorithms = 1 << 1;  // The first choice for each gradient.
  EXPECT_THAT(report(), testing::Not(HasSubstr("slow kernel")));
  emulated->refused_algorithms = ~0U;
  EXPECT_THAT(report(), HasSubstr("slow kernel: cuDNN has no"));
}

// The emulator refuses a call that mixes two GPUs' streams or memory.
TEST_F(Emulated, OneNetCanUseSeveralGpus) {
  Workspace w;
  Net net(w, ParseNet(R"(
    op { type: "Sqr" input: "x" output: "a" device_option { device_type: 1 device_id: 1 } }
    op { type: "Sqr" input: "x" output: "b" device_option { device_type: 1 device_id: 2 } }
    op { type: "MatMul" input: ["a", "b"] output: "c" device_option { device_type: 1 device_id: 2 } }
    op { type: "Sub" input: ["c", "a"] output: "y" device_option { device_type: 1 } }
    external_input: "x" external_output: "y")"));
  for (const float x : {2, 3, 4, 5}) {
    w.Feed("x", Tensor::Of<float>({1, 1}, {x}));
    net.Run();
    EXPECT_THAT(w.Fetch("y").ToVector<float>(),
                ElementsAre(x * x * (x * x - 1)));
  }
  EXPECT_THAT(Steps(net),
              testing::IsSupersetOf({"Formula cuda", "Formula cuda:2"}));
  EXPECT_EQ(&w.Get("y").memory(), &Cuda().memory());
}

TEST_F(Emulated, EachRankOnAMachineHasItsOwnGpu) {
  const auto own = [](const char* variable, const char* rank) {
    setenv(variable, rank, 1);
    const std::vector<const Device*> gpus = EmulatedGpus();
    unsetenv(variable);
    return (*std::ranges::find(gpus, "cuda", &Device::name))->alias;
  };
  EXPECT_EQ(own("OMPI_COMM_WORLD_LOCAL_RANK", "0"), "cuda:1");
  EXPECT_EQ(own("OMPI_COMM_WORLD_LOCAL_RANK", "1"), "cuda:2");
  EXPECT_EQ(own("MPI_LOCALRANKID", "1"), "cuda:2");
  EXPECT_EQ(own("SLURM_LOCALID", "2"), "cuda:1");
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
