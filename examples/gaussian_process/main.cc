// Fits a Gaussian process to noisy samples of sin(2 x) by L-BFGS on its
// marginal likelihood, then predicts. Run it in this folder. It fails
// unless it finds the noise, and the truth lies within its error bars.

#include <fmt/core.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/train/trainer.h"

namespace {

using doppio::Tensor;

constexpr int kPoints = 200, kSteps = 20;
constexpr double kNoise = 0.1;

double Truth(double x) { return std::sin(2 * x); }

double Number(const doppio::Workspace& workspace, const char* name, int i = 0) {
  return workspace.Get(name).data<double>()[i];
}

void FeedData(doppio::Workspace& workspace) {
  std::mt19937 random(1);
  std::normal_distribution<double> noise(0, kNoise);
  std::vector<double> x, y;
  for (int i = 0; i < kPoints; ++i) {
    x.push_back(6.0 * i / (kPoints - 1) - 3);
    y.push_back(Truth(x.back()) + noise(random));
  }
  workspace.Feed("x", Tensor::Of({kPoints, 1}, x));
  workspace.Feed("y", Tensor::Of({kPoints, 1}, y));
}

void Fit(doppio::Workspace& workspace, const doppio::NetDef& model) {
  for (const char* name : {"log_length", "log_signal", "log_noise"})
    workspace.FeedParameter(name, Tensor::Scalar(0.0));
  doppio::Trainer trainer(
      workspace, model,
      {.loss = "loss", .optimizer = doppio::Optimizer::kLbfgs});
  fmt::print("step      loss  length  signal   noise\n");
  for (int i = 0; i <= kSteps; ++i) {
    const double loss = trainer.Step();
    if (i % 4 != 0) continue;
    fmt::print("{:4}{:10.2f}{:8.3f}{:8.3f}{:8.3f}\n", i, loss,
               std::exp(Number(workspace, "log_length")),
               std::exp(Number(workspace, "log_signal")),
               std::exp(Number(workspace, "log_noise")));
  }
}

// Returns whether the truth is within three standard deviations everywhere.
bool Predict(doppio::Workspace& workspace, const doppio::NetDef& model) {
  const std::vector<double> x = {-2, -1, 0, 1, 2, 3, 4, 6};
  workspace.Feed("x_new", Tensor::Of({std::ssize(x), 1}, x));
  workspace.Run(model, {.outputs = {"mean", "variance"}});
  bool covered = true;
  fmt::print("\n   x   truth    mean  deviation\n");
  for (int i = 0; i < std::ssize(x); ++i) {
    const double mean = Number(workspace, "mean", i);
    const double deviation = std::sqrt(Number(workspace, "variance", i));
    fmt::print("{:4}{:8.3f}{:8.3f}{:11.3f}\n", x[i], Truth(x[i]), mean,
               deviation);
    covered &= std::abs(mean - Truth(x[i])) < 3 * deviation;
  }
  return covered;
}

}  // namespace

int main() try {
  const doppio::NetDef model = doppio::ReadNet("model.pbtxt");
  doppio::Workspace workspace;
  FeedData(workspace);
  Fit(workspace, model);
  const bool covered = Predict(workspace, model);
  const double noise = std::exp(Number(workspace, "log_noise"));
  return covered && std::abs(noise / kNoise - 1) < 0.2 ? 0 : 1;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
