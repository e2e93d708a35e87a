// Times three compiled nets beside the same in fixed-size Eigen, and beside a
// Session:
//
//   scripts/build small_nets && build/bench/compiled/small_nets
//
// Each figure is the median of 101 rounds, in which the three take turns.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/session.h"
#include "kalman.h"
#include "lstm.h"
#include "perceptron.h"
#include "steps.h"

namespace doppio {
namespace {

constexpr int kRounds = 101, kCalls = 4096, kSamples = 16, kWidest = 32;

using Step = std::function<void(const float* x, float* y)>;

struct Row {
  std::string name, net;
  Shape input;
  std::vector<std::pair<std::string, Shape>> states;
  Step compiled, eigen;
};

Workspace weights;
perceptron_state perceptron;
lstm_state lstm;
kalman_state kalman;

Step SessionStep(const Row& row) {
  SessionOptions options = {.outputs = {"y"}};
  for (const auto& [name, shape] : row.states)
    options.carry[name] = "next_" + name;
  Session session(weights, ReadNet(fmt::format("{}/{}.pbtxt", FOLDER, row.net)),
                  options);
  for (const auto& [name, shape] : row.states)
    session.SetState(name, Tensor::Zeros(DType::kFloat32, shape));
  return [session, input = Tensor(DType::kFloat32, row.input)](
             const float* x, float* y) mutable {
    std::copy_n(x, input.size(), input.data<float>());
    session.Run({{"x", input}});
    std::ranges::copy(session.Output("y").values<float>(), y);
  };
}

void Measure(const Row& row) {
  ResetEigenSteps(
      [](const char* name) { return weights.Get(name).data<float>(); });
  perceptron_reset(&perceptron);
  lstm_reset(&lstm);
  kalman_reset(&kalman);
  const Step steps[] = {row.compiled, row.eigen, SessionStep(row)};
  alignas(64) float x[kSamples][kWidest], y[3][kWidest] = {};
  for (int i = 0; i < kSamples * kWidest; ++i)
    x[i / kWidest][i % kWidest] = static_cast<float>(Random(1).Normal(i));
  std::vector<double> times[3];
  for (int round = 0; round < kRounds; ++round) {
    for (int k = 0; k < 3; ++k) {
      const auto start = std::chrono::steady_clock::now();
      uint32_t draw = round;
      for (int call = 0; call < kCalls; ++call) {
        // The samples come in no order that a processor could learn.
        draw = draw * 1664525 + 1013904223;
        steps[k](x[(draw >> 16) % kSamples], y[k]);
      }
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      times[k].push_back(taken.count() / kCalls);
    }
    for (int i = 0; i < kWidest; ++i) {
      DOPPIO_ENFORCE(
          std::abs(y[0][i] - y[1][i]) + std::abs(y[0][i] - y[2][i]) < 1e-4,
          "{}: the three give {}, {} and {}", row.name, y[0][i], y[1][i],
          y[2][i]);
    }
  }
  for (std::vector<double>& all : times) std::ranges::sort(all);
  const auto median = [&](int k) { return times[k][kRounds / 2]; };
  fmt::print("| {} | {:.1f} ns | {:.1f} ns | {:.2f} | {:.0f} ns |\n", row.name,
             median(0), median(1), median(1) / median(0), median(2));
}

}  // namespace
}  // namespace doppio

int main() try {
  using doppio::kalman, doppio::lstm, doppio::perceptron;
  doppio::LoadModel(doppio::weights, FOLDER "/lstm.pbtxt",
                    {.init = FOLDER "/init.pbtxt", .seed = 1});
  fmt::print(
      "| One call | Compiled | Eigen | Lead | Session "
      "|\n|---|--:|--:|--:|--:|\n");
  doppio::Measure(
      {"Perceptron, 32-64-64-2",
       "perceptron",
       {1, 32},
       {},
       [](const float* x, float* y) { perceptron_run(&perceptron, x, y); },
       EigenPerceptron});
  doppio::Measure({"LSTM, 16 wide",
                   "lstm",
                   {1, 1, 16},
                   {{"h", {1, 1, 16}}, {"c", {1, 1, 16}}},
                   [](const float* x, float* y) { lstm_run(&lstm, x, y); },
                   EigenLstm});
  doppio::Row filter = {
      "Kalman step, 6 and 3",
      "kalman",
      {3, 1},
      {{"mean", {6, 1}}, {"covariance", {6, 6}}},
      [](const float* x, float* y) { kalman_run(&kalman, x, y); },
      EigenKalman};
  doppio::Measure(filter);
  filter.name = "The same, where Eigen inverts";
  filter.eigen = EigenKalmanByInverse;
  doppio::Measure(filter);
  return 0;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
