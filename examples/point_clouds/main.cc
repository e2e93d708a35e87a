// Aligns two point clouds, although two pairs in five are matched wrongly. An
// SVD gives the best rotation for any weights of the pairs, and its gradient
// trains those weights. Run it in this folder. It fails unless it finds the
// rotation to half a degree, which equal weights miss by far.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/train/trainer.h"

namespace {

using doppio::Tensor;

constexpr int kPoints = 200, kSteps = 40;
constexpr double kNoise = 0.01;

// It multiplies points from the right.
constexpr double kRotation[3][3] = {
    {0.36, 0.48, -0.8}, {-0.8, 0.6, 0}, {0.48, 0.64, 0.6}};
constexpr double kShift[3] = {1, -2, 0.5};

void FeedClouds(doppio::Workspace& workspace) {
  const doppio::Random places(1), noise(2);
  const auto coordinate = [&](int point, int axis) {
    return (3 - axis) * places.Normal(3 * point + axis) / 2;
  };
  std::vector<float> source, target;
  for (int i = 0; i < kPoints; ++i) {
    // A wrong partner has two of its axes mixed up, which biases the plain fit.
    const bool wrong = i % 5 < 2;
    for (int j = 0; j < 3; ++j) {
      double moved = kShift[j] + kNoise * noise.Normal(3 * i + j);
      for (int k = 0; k < 3; ++k) {
        moved += coordinate(i, wrong ? (k + 1) % 3 : k) * kRotation[k][j];
      }
      source.push_back(coordinate(i, j));
      target.push_back(moved);
    }
  }
  workspace.Feed("source", Tensor::Of({kPoints, 3}, source));
  workspace.Feed("target", Tensor::Of({kPoints, 3}, target));
}

// The angle between the true rotation and the one that the weights give.
double DegreesOff(doppio::Workspace& workspace, const doppio::NetDef& model) {
  workspace.Run(model, {.outputs = {"rotation"}});
  const float* const found = workspace.Get("rotation").data<float>();
  double squares = 0;
  for (int e = 0; e < 9; ++e) {
    squares += std::pow(found[e] - kRotation[e / 3][e % 3], 2);
  }
  return 360 / std::numbers::pi *
         std::asin(std::min(1.0, std::sqrt(squares / 8)));
}

}  // namespace

int main() try {
  const doppio::NetDef model = doppio::ReadNet("model.pbtxt");
  doppio::Workspace workspace;
  FeedClouds(workspace);
  workspace.FeedParameter("trust",
                          Tensor::Zeros(doppio::DType::kFloat32, {1, kPoints}));
  const double at_first = DegreesOff(workspace, model);
  doppio::Trainer trainer(
      workspace, model,
      {.loss = "loss", .optimizer = doppio::Optimizer::kLbfgs});
  fmt::print("With equal weights the rotation is {:.2f} degrees off.\n\n",
             at_first);
  fmt::print("step    loss  degrees off\n");
  for (int step = 1; step <= kSteps; ++step) {
    const double loss = trainer.Step();
    if (step % 5 != 0) continue;
    fmt::print("{:4}{:8.3f}{:13.2f}\n", step, loss,
               DegreesOff(workspace, model));
  }
  return at_first > 10 && DegreesOff(workspace, model) < 0.5 ? 0 : 1;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
