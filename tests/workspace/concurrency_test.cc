// What the headers call safe from several threads. scripts/test-threads runs
// this under ThreadSanitizer.

#include <gmock/gmock.h>

#include <latch>
#include <thread>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/check/check.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

constexpr int kThreads = 4;

template <class Body>
void OnEachThread(const Body& body) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      EXPECT_EQ(ErrorOf([&] { body(thread); }), "no error");
    });
  }
}

class Concurrency : public testing::Test {
 protected:
  static Tensor Drawn(const Shape& shape, int64_t seed) {
    return Draw({Normal(shape)}, DType::kFloat32, seed)[0];
  }
  static void FeedWeights(Workspace& workspace, int64_t seed) {
    workspace.FeedParameter("filters", Drawn({4, 2, 3, 3}, seed));
    workspace.FeedParameter("w", Drawn({20, 64}, seed + 1));
    workspace.FeedParameter("b", Drawn({20}, seed + 2));
  }

  const NetDef def_ = ParseNet(R"(
    op { type: "Conv" input: ["x", "filters"] output: "h" arg { name: "kernel" i: 3 } }
    op { type: "Relu" input: "h" output: "h" }
    op { type: "FC" input: ["h", "w", "b"] output: "y" }
    op { type: "SumSqrElements" input: "y" output: "loss" })");
};

// They race to pack the weights, and to do so again once those have changed.
TEST_F(Concurrency, ChildrenServeOneCopyOfTheWeights) {
  Workspace shared;
  for (const int64_t seed : {0, 10}) {
    FeedWeights(shared, seed);
    OnEachThread([&](int thread) {
      Workspace child(&shared), alone;
      FeedWeights(alone, seed);
      const NetOptions options = {.outputs = {"y"}, .threads = 1 + thread % 2};
      Net net(child, def_, options);
      for (const int64_t rows : {1, 9, 1}) {
        for (Workspace* workspace : {&child, &alone})
          workspace->Feed("x", Drawn({rows, 2, 6, 6}, thread));
        net.Run();
        alone.Run(def_, options);
        EXPECT_TRUE(child.Get("y") == alone.Get("y"));
      }
    });
  }
}

TEST_F(Concurrency, TrainersInWorkspacesOfTheirOwnShareNothing) {
  Tensor weights[kThreads];
  OnEachThread([&](int thread) {
    Workspace workspace;
    FeedWeights(workspace, 0);
    workspace.Feed("x", Drawn({5, 2, 6, 6}, 3));
    Trainer trainer(workspace, def_,
                    {.loss = "loss", .optimizer = Optimizer::kKfac});
    for (int step = 0; step < 2; ++step) trainer.Step();
    weights[thread] = workspace.Fetch("w");
  });
  for (const Tensor& other : weights) EXPECT_TRUE(other == weights[0]);
}

TEST_F(Concurrency, AFileThatAllWriteIsAlwaysOneOfTheirs) {
  const TemporaryFolder folder;
  OnEachThread([&](int thread) {
    for (int i = 0; i < 5; ++i) {
      WriteTensors(folder / "a.npz",
                   {{std::to_string(thread), Drawn({100}, thread)}});
      const auto [name, tensor] = ReadTensors(folder / "a.npz").at(0);
      EXPECT_TRUE(tensor == Drawn({100}, std::stoi(name)));
    }
  });
}

}  // namespace
}  // namespace doppio
