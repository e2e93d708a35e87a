// Trains a small recurrent net to take the noise out of tones, and then streams
// a long one through it in blocks of uneven length. It fails unless half of the
// noise is gone, and the stream gives what the whole sequence gives.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/layers/layers.h"
#include "doppio/workspace/session.h"
#include "doppio/workspace/train/trainer.h"

namespace {

using doppio::Tensor;
using doppio::layers::Model;

constexpr int64_t kLayers = 2, kUnits = 24;
constexpr int64_t kBatch = 16, kSteps = 100, kUpdates = 400;
constexpr float kNoise = 0.5;

// Both are [batch, steps, 1].
struct Tones {
  Tensor clean, noisy;
};

Tones MakeTones(std::mt19937& random, int64_t batch, int64_t steps) {
  std::uniform_real_distribution<float> pitch(0.1, 0.4),
      phase(0, 2 * std::numbers::pi);
  std::normal_distribution<float> noise(0, kNoise);
  std::vector<float> clean, noisy;
  for (int64_t row = 0; row < batch; ++row) {
    const float speed = pitch(random), start = phase(random);
    for (int64_t t = 0; t < steps; ++t) {
      clean.push_back(std::sin(start + speed * t));
      noisy.push_back(clean.back() + noise(random));
    }
  }
  return {Tensor::Of({batch, steps, 1}, clean),
          Tensor::Of({batch, steps, 1}, noisy)};
}

Tensor ZeroState(int64_t batch) {
  return Tensor::Zeros(doppio::DType::kFloat32, {batch, kLayers, kUnits});
}

Model MakeModel() {
  Model model(/*seed=*/1);
  const doppio::Shape shape = {kBatch, kSteps, 1};
  const doppio::layers::Symbols gru =
      doppio::layers::GRU(kUnits, {.layers = kLayers})
          .Results({model.Input("noisy", shape), /*lengths=*/{},
                    model.Input("state", {kBatch, kLayers, kUnits})});
  model.Output("next_state", gru[1]);
  model.Output("estimate", doppio::layers::Dense(1)(gru[0]));
  const doppio::layers::Symbol error =
      model.Op("Sub", {model.Find("estimate"), model.Input("clean", shape)});
  model.Output("loss", model.Op("SumSqrElements", {error}, {{"average", 1}}));
  return model;
}

void Train(Model& model, std::mt19937& random) {
  doppio::Workspace& workspace = model.workspace();
  workspace.Feed("state", ZeroState(kBatch));
  doppio::Trainer trainer(workspace, model.net(),
                          {.loss = "loss", .learning_rate = 0.01, .clip = 1});
  fmt::print("update    loss\n");
  for (int64_t update = 0; update <= kUpdates; ++update) {
    const Tones tones = MakeTones(random, kBatch, kSteps);
    workspace.Feed("noisy", tones.noisy);
    workspace.Feed("clean", tones.clean);
    const double loss = trainer.Step();
    if (update % 100 == 0) fmt::print("{:6}{:8.4f}\n", update, loss);
  }
}

// The session carries the state from each block to the next.
std::vector<float> Stream(Model& model, const std::vector<float>& samples,
                          std::mt19937& random) {
  doppio::Session session(model.workspace(),
                          model.InferenceNet({"estimate", "next_state"}),
                          {.carry = {{"state", "next_state"}}});
  session.SetState("state", ZeroState(1));
  std::uniform_int_distribution<int64_t> block_length(0, 40);
  std::vector<float> result;
  for (auto next = samples.begin(); next != samples.end();) {
    const int64_t length = std::min(block_length(random), samples.end() - next);
    const std::vector<float> block(next, next + length);
    session.Run({{"noisy", Tensor::Of({1, length, 1}, block)}});
    const float* estimate = session.Output("estimate").data<float>();
    result.insert(result.end(), estimate, estimate + length);
    next += length;
  }
  return result;
}

double RmsDistance(const std::vector<float>& a, const Tensor& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    sum += std::pow(a[i] - b.data<float>()[i], 2);
  }
  return std::sqrt(sum / a.size());
}

}  // namespace

int main() try {
  std::mt19937 random(1);
  Model model = MakeModel();
  Train(model, random);

  const Tones tone = MakeTones(random, 1, 2000);
  const std::vector<float> streamed =
      Stream(model, tone.noisy.ToVector<float>(), random);
  const Tensor whole = model.Predict(
      "estimate", {{"noisy", tone.noisy}, {"state", ZeroState(1)}});
  const double noise_left = RmsDistance(streamed, tone.clean);
  const double difference = RmsDistance(streamed, whole);
  fmt::print("\nThe noise falls from {:.2f} to {:.2f}.\n", kNoise, noise_left);
  fmt::print("The stream and the whole sequence differ by {:.1e}.\n",
             difference);
  return noise_left < kNoise / 2 && difference < 1e-5 ? 0 : 1;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
