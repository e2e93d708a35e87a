// Doppio's side of recurrent.py: recurrent_step CELL STEPS BATCH WIDTH THREADS
//
// Prints the median seconds of a training step, and the bytes by which the peak
// of resident memory grew from before the model was made.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "doppio/core/random.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

constexpr int kWarmSteps = 5, kTimedSteps = 30;

int64_t StatusBytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

Tensor Noise(const Shape& shape, uint64_t seed) {
  Tensor tensor(DType::kFloat32, shape);
  const Random random(seed);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.data<float>()[i] = static_cast<float>(random.Normal(i));
  }
  return tensor;
}

void Measure(const std::string& cell, const Shape& shape, int threads) {
  const int64_t before = StatusBytes("VmRSS:"), width = shape[2];
  const layers::RecurrentOptions two = {.layers = 2, .batch_first = false};
  const layers::Layer stack = cell == "LSTM"  ? layers::LSTM(width, two)
                              : cell == "GRU" ? layers::GRU(width, two)
                                              : layers::RNN(width, two);
  layers::Model model;
  const layers::Symbol error = model.Op(
      "Sub", {stack(model.Input("x", shape)), model.Input("target", shape)});
  model.Output("loss", model.Op("SumSqrElements", {error}, {{"average", 1}}));
  model.workspace().Feed("x", Noise(shape, 1));
  model.workspace().Feed("target", Noise(shape, 2));
  Trainer trainer(model.workspace(), model.net(),
                  {.loss = "loss", .net = {.threads = threads}});
  std::vector<double> seconds;
  for (int step = -kWarmSteps; step < kTimedSteps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    trainer.Step();
    const std::chrono::duration<double> taken =
        std::chrono::steady_clock::now() - start;
    if (step >= 0) seconds.push_back(taken.count());
  }
  std::ranges::sort(seconds);
  fmt::print("{} {}\n", seconds[kTimedSteps / 2],
             StatusBytes("VmHWM:") - before);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  if (argc != 6) {
    fmt::print(stderr, "usage: {} LSTM|GRU|RNN STEPS BATCH WIDTH THREADS\n",
               argv[0]);
    return 2;
  }
  doppio::Measure(argv[1],
                  {std::atoi(argv[2]), std::atoi(argv[3]), std::atoi(argv[4])},
                  std::atoi(argv[5]));
}
