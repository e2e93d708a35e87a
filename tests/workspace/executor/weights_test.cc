// Weights that are held only in the form that a kernel reads.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <latch>
#include <thread>

#include "doppio/core/operator.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/predictor.h"

namespace doppio {
namespace {

// Y = X + W, from a copy of W that begins at its element `turn`.
struct AddTurned {
  static inline std::atomic<int> packs = 0, restores = 0;
  int64_t turn = 1;

  void Describe(Schema& s) {
    s.Input("X").Input("W").Output("Y").Arg("turn", &turn, "");
  }
  void Prepare(Shapes& s) {
    s.SetOutput(0, s.input(0));
    if (!s.is_constant(1)) return;
    const int64_t size = s.input(1).size();
    const auto turned = [size](int64_t by, std::atomic<int>* calls) {
      return [=](const Context&, const void* from, void* to) {
        ++*calls;
        const auto* w = static_cast<const float*>(from);
        std::rotate_copy(w, w + by, w + size, static_cast<float*>(to));
      };
    };
    s.Derive(1, fmt::format("turn {}", turn), 4 * size, turned(turn, &packs),
             turned(size - turn, &restores));
  }
  void Run(In<float> x, In<float> w, Out<float> y) const {
    const auto* packed = static_cast<const float*>(w.derived());
    const int64_t size = y.size();
    for (int64_t i = 0; i < size; ++i)
      y[i] = x[i] + (packed ? packed[(i + size - turn) % size] : w[i]);
  }
};

class HeldOnce : public testing::Test {
 protected:
  static Registry WithAddTurned() {
    Registry registry = DefaultRegistry();
    registry.Add<AddTurned, float>("AddTurned");
    AddTurned::packs = AddTurned::restores = 0;
    return registry;
  }
  static Tensor Weights(const Shape& shape, int64_t seed = 0) {
    return Draw({Normal(shape)}, DType::kFloat32, seed)[0];
  }
  static NetDef Turning(int64_t turn, const char* weight = "w") {
    return MakeNet(
        {MakeOperator("AddTurned", {"x", weight}, {"y"}, {{"turn", turn}})},
        {"y"});
  }

  HeldOnce() {
    workspace_.FeedParameter("w", w_);
    workspace_.Feed("x", Tensor::Zeros(DType::kFloat32, w_.shape()));
  }

  const Registry registry_ = WithAddTurned();
  Workspace workspace_{registry_};
  const Tensor w_ = Weights({40, 50});
};

TEST_F(HeldOnce, FetchUnpacksForAMomentAndGetForGood) {
  workspace_.Run(Turning(1));
  EXPECT_EQ(workspace_.Get("y"), w_);
  EXPECT_EQ(workspace_.Fetch("w"), w_);
  EXPECT_EQ(workspace_.Fetch("w"), w_);
  EXPECT_EQ(AddTurned::restores, 2);
  const Tensor& w = workspace_.Get("w");
  workspace_.Run(Turning(2));
  EXPECT_EQ(w, w_);
  EXPECT_EQ(workspace_.Fetch("w"), w_);
  EXPECT_EQ(AddTurned::restores, 3);
}

TEST_F(HeldOnce, ATensorThatWasHandedOutOrBorrowedStaysWhereItIs) {
  const void* const address = workspace_.Get("w").raw();
  Tensor own = w_;
  workspace_.FeedParameter("v",
                           Tensor::Borrow(own.dtype(), own.shape(), own.raw()));
  workspace_.Run(Turning(1));
  workspace_.Run(Turning(1, "v"));
  EXPECT_EQ(workspace_.Get("w").raw(), address);
  EXPECT_EQ(workspace_.Get("v").raw(), own.raw());
  EXPECT_EQ(AddTurned::restores, 0);
}

TEST_F(HeldOnce, LaterNetsShareTheFormOrMakeAnother) {
  for (const int64_t turn : {1, 1, 7, 1, 7}) {
    workspace_.Run(Turning(turn));
    EXPECT_EQ(workspace_.Get("y"), w_);
  }
  EXPECT_EQ(AddTurned::packs, 2);
  EXPECT_EQ(AddTurned::restores, 1);
  workspace_.Run(MakeOperator("Add", {"x", "w"}, {"plain"}));
  EXPECT_EQ(workspace_.Get("plain"), w_);
}

TEST_F(HeldOnce, ANetThatAlsoReadsThePlainElementsKeepsThem) {
  workspace_.Run(ParseNet(R"(
    op { type: "AddTurned" input: ["x", "w"] output: "y" }
    op { type: "Sub" input: ["y", "w"] output: "z" })"));
  EXPECT_EQ(workspace_.Get("z"), workspace_.Get("x"));
  EXPECT_EQ(workspace_.Get("w"), w_);
  EXPECT_EQ(AddTurned::restores, 0);
}

TEST_F(HeldOnce, UpdatesAndNewWeightsReachARunningNet) {
  Net net(workspace_, Turning(1));
  net.Run();
  workspace_.Run(MakeOperator("Scale", {"w"}, {"w"}, {{"scale", -1.0}}));
  net.Run();
  EXPECT_EQ(workspace_.Get("y").data<float>()[9], -w_.data<float>()[9]);
  for (const int64_t seed : {1, 2}) {
    workspace_.FeedParameter("w", Weights(w_.shape(), seed));
    net.Run();
    EXPECT_EQ(workspace_.Get("y"), Weights(w_.shape(), seed));
  }
  workspace_.MutableBlob("w").mutable_tensor().data<float>()[0] = 5;
  net.Run();
  EXPECT_EQ(workspace_.Get("y").data<float>()[0], 5);
  EXPECT_EQ(workspace_.Get("y").data<float>()[1],
            Weights(w_.shape(), 2).data<float>()[1]);
}

TEST_F(HeldOnce, APlanForANewShapeSeesWeightsThatChangedWithIt) {
  const NetDef def = MakeNet({MakeOperator("Dense", {"x", "w"}, {"y"})}, {"y"});
  Net net(workspace_, def);
  for (const int64_t rows : {2, 3, 4, 2, 5, 6, 3}) {
    if (rows % 2 == 0) workspace_.FeedParameter("w", Weights({40, 50}, rows));
    workspace_.Feed("x", Weights({rows, 40}));
    net.Run();
    Workspace fresh;
    fresh.FeedParameter("w", workspace_.Fetch("w"));
    fresh.Feed("x", workspace_.Get("x"));
    fresh.Run(def);
    EXPECT_EQ(workspace_.Get("y"), fresh.Get("y")) << rows;
  }
}

TEST_F(HeldOnce, TheSourcesOfAFoldedTransposeAndConcatGoToo) {
  const Tensor a = Weights({30, 40}, 1), b = Weights({10, 4, 50}, 2);
  workspace_.FeedParameter("a", a);
  workspace_.FeedParameter("b", b);
  workspace_.Feed("x", Tensor::Zeros(DType::kFloat32, {40, 130}));
  const NetDef def = ParseNet(R"(
    op { type: "Transpose" input: "a" output: "at" }
    op { type: "Transpose" input: "b" output: "bt" arg { name: "axes" ints: [1, 2, 0] } }
    op { type: "Reshape" input: "bt" output: "bt" arg { name: "shape" ints: [40, 50] } }
    op { type: "Concat" input: ["at", "w", "bt"] output: "all" arg { name: "axis" i: 1 } }
    op { type: "AddTurned" input: ["x", "all"] output: "y" }
    external_output: "y")");
  workspace_.Run(def);
  workspace_.Run(def);
  EXPECT_EQ(AddTurned::packs, 1);
  EXPECT_EQ(AddTurned::restores, 0);
  EXPECT_EQ(workspace_.Get("a"), a);
  EXPECT_EQ(workspace_.Get("b"), b);
  EXPECT_EQ(workspace_.Fetch("w"), w_);
  EXPECT_EQ(AddTurned::restores, 3);

  workspace_.FeedParameter("a", Weights(a.shape(), 3));
  workspace_.Run(def);
  const Tensor folded = workspace_.Fetch("y");
  workspace_.Run(def, {.optimize = false});
  EXPECT_EQ(workspace_.Get("y"), folded);
  EXPECT_EQ(workspace_.Get("w"), w_);
}

TEST_F(HeldOnce, ThreadsMayPackAndReadAtOnce) {
  constexpr int kThreads = 6;
  for (int round = 0; round < 20; ++round) {
    workspace_.FeedParameter("w", w_);
    std::latch start(kThreads);
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        Workspace own(&workspace_);
        start.arrive_and_wait();
        own.Run(Turning(1 + i % 3));
        EXPECT_EQ(own.Get("y"), w_);
        EXPECT_EQ(i == round ? own.Get("w") : own.Fetch("w"), w_);
      });
    }
  }
}

TEST_F(HeldOnce, AForkedChildUnpacksItsOwn) {
  workspace_.Run(Turning(1));
  const pid_t child = fork();
  if (child == 0) _exit(workspace_.Get("w") == w_ ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(workspace_.Get("w"), w_);
  EXPECT_EQ(AddTurned::restores, 1);
}

TEST_F(HeldOnce, LayersGiveBackEveryBitOfTheirWeights) {
  for (const Device* device : Devices()) {
    for (const DType dtype :
         {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kInt8}) {
      for (const Shape& shape : {Shape{301, 250}, Shape{2100, 3}}) {
        for (const bool is_fc : {false, true}) {
          Tensor w(dtype, is_fc ? Shape{shape[1], shape[0]} : shape);
          for (int64_t i = 0; i < w.bytes(); ++i)
            static_cast<uint8_t*>(w.raw())[i] = Random(1).Below(i, 256);
          const DType real = IsNarrow(dtype) ? DType::kFloat32 : dtype;
          Workspace workspace;
          workspace.FeedParameter("w", w);
          workspace.Feed("x", Tensor::Zeros(real, {3, shape[0]}));
          workspace.Feed("b", Tensor::Zeros(real, {shape[1]}));
          workspace.Run(
              MakeOperator(is_fc ? "FC" : "Dense", {"x", "w", "b"}, {"y"}),
              {.device = device});
          EXPECT_EQ(workspace.Fetch("w"), w)
              << device->name << " " << w.type().ToString();
        }
      }
    }
  }
}

TEST_F(HeldOnce, SoDoRecurrentLayersAndConvolutions) {
  const Tensor w = Weights({1, 3 * 21, 37}, 1), r = Weights({1, 3 * 21, 21}, 2),
               small = Weights({40, 33, 3, 3}, 3),
               points = Weights({50, 40, 1, 1}, 4);
  workspace_.FeedParameter("w", w);
  workspace_.FeedParameter("r", r);
  workspace_.FeedParameter("small", small);
  workspace_.FeedParameter("points", points);
  workspace_.Feed("x", Weights({5, 2, 37}));
  workspace_.Feed("image", Weights({1, 33, 18, 18}));
  workspace_.Run(ParseNet(R"(
    op { type: "GRU" input: ["x", "w", "r"] output: "y" }
    op { type: "Conv" input: ["image", "small"] output: "a" }
    op { type: "Conv" input: ["a", "points"] output: "b" })"));
  EXPECT_EQ(workspace_.Get("w"), w);
  EXPECT_EQ(workspace_.Get("r"), r);
  EXPECT_EQ(workspace_.Get("small"), small);
  EXPECT_EQ(workspace_.Get("points"), points);
}

TEST_F(HeldOnce, ALargeWeightThatIsFreedWhileItIsPackedLosesNothing) {
  constexpr int64_t kIn = 400, kOut = 21'001;
  Tensor wide(DType::kFloat32, {kIn * kOut});
  for (int64_t i = 0; float& w : wide.values<float>())
    w = static_cast<float>(++i % 1999 - 999);
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    for (const bool is_fc : {false, true}) {
      Tensor w = wide.Cast(dtype);
      w.Reshape(is_fc ? Shape{kOut, kIn} : Shape{kIn, kOut});
      const auto product = [&](Tensor fed) {
        Workspace workspace;
        workspace.FeedParameter("w", std::move(fed));
        workspace.Feed("x", Weights({2, kIn}));
        workspace.Feed("b", Weights({kOut}));
        workspace.Run(
            MakeOperator(is_fc ? "FC" : "Dense", {"x", "w", "b"}, {"y"}));
        EXPECT_EQ(workspace.Get("w"), w);
        return workspace.Fetch("y");
      };
      EXPECT_EQ(product(w), product(Tensor::Borrow(dtype, w.shape(), w.raw())));
    }
  }
}

// The sanitizers keep freed memory for a while.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_F(HeldOnce, PackingTakesNoMoreMemory) {
  const auto resident_bytes = [] {
    int64_t size = 0, pages = 0;
    std::ifstream("/proc/self/statm") >> size >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  };
  workspace_.FeedParameter("w", Tensor::Zeros(DType::kFloat32, {4096, 4096}));
  workspace_.Feed("x", Tensor::Zeros(DType::kFloat32, {2, 4096}));
  const int64_t before = resident_bytes();
  workspace_.Run(MakeOperator("Dense", {"x", "w"}, {"y"}), {.threads = 1});
  EXPECT_LT(resident_bytes() - before, 32 << 20);
}
#endif

}  // namespace
}  // namespace doppio
