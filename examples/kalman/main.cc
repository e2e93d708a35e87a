// A Kalman filter learns its two noises through the loop, and is then served a
// step at a time. Run it in this folder. It fails unless it finds the noises,
// and then tracks better than the measurements do.

#include <fmt/core.h>

#include <cmath>
#include <memory>
#include <random>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/session.h"
#include "doppio/workspace/train/trainer.h"

namespace {

using doppio::MakeOperator;
using doppio::Tensor;

constexpr int kSteps = 2000;
// The deviations of the push in each step, and of a measurement.
constexpr double kPush = 0.05, kNoise = 0.5;

struct Track {
  explicit Track(unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<double> normal;
    double position = 0, speed = 0;
    for (int t = 0; t < kSteps; ++t) {
      const double push = kPush * normal(random);
      position += speed + push / 2;
      speed += push;
      truth.push_back(position);
      seen.push_back(position + kNoise * normal(random));
    }
  }

  std::vector<double> truth, seen;
};

void FeedWeights(doppio::Workspace& workspace) {
  workspace.FeedParameter("F", Tensor::Of<double>({2, 2}, {1, 1, 0, 1}));
  workspace.FeedParameter("H", Tensor::Of<double>({1, 2}, {1, 0}));
  workspace.FeedParameter("G", Tensor::Of<double>({2, 2}, {0.25, 0.5, 0.5, 1}));
  workspace.FeedParameter("log_push", Tensor::Scalar(0.0));
  workspace.FeedParameter("log_noise", Tensor::Scalar(0.0));
  // The first state, for the Scan and for the Session.
  workspace.FeedParameter("mean", Tensor::Of<double>({2, 1}, {0, 0}));
  workspace.FeedParameter("covariance",
                          Tensor::Of<double>({2, 2}, {1, 0, 0, 1}));
}

double Learnt(const doppio::Workspace& workspace, const char* logarithm) {
  return std::exp(workspace.Get(logarithm).data<double>()[0]);
}

void Learn(doppio::Workspace& workspace, const doppio::NetDef& step) {
  const doppio::NetDef likelihood = doppio::MakeNet(
      {MakeOperator("Scan", {"mean", "covariance", "track"}, {"", "", "costs"},
                    {{"num_carried", 2},
                     {"body", std::make_shared<const doppio::NetDef>(step)}}),
       MakeOperator("AveragedLoss", {"costs"}, {"loss"})});
  workspace.Feed("track", Tensor::Of({kSteps, 1, 1}, Track(1).seen));
  doppio::Trainer trainer(workspace, likelihood,
                          {.loss = "loss",
                           .optimizer = doppio::Optimizer::kLbfgs,
                           .frozen = {"F", "H", "G", "mean", "covariance"}});
  fmt::print("step    loss   push  noise\n");
  for (int i = 0; i <= 15; ++i) {
    const double loss = trainer.Step();
    if (i % 3 != 0) continue;
    fmt::print("{:4}{:8.3f}{:7.3f}{:7.3f}\n", i, loss,
               Learnt(workspace, "log_push"), Learnt(workspace, "log_noise"));
  }
}

// Returns the root of the mean square error in the position.
double Serve(const doppio::Workspace& workspace, const doppio::NetDef& step) {
  doppio::Session filter(
      workspace, step,
      {.carry = {{"mean", "next_mean"}, {"covariance", "next_covariance"}}});
  const Track track(2);
  double seen = 0, squares = 0;
  const Tensor measurement =
      Tensor::Borrow(doppio::DType::kFloat64, {1, 1}, &seen);
  for (int t = 0; t < kSteps; ++t) {
    seen = track.seen[t];
    filter.Run({{"seen", measurement}});
    const double position = filter.State("mean").data<double>()[0];
    squares += std::pow(position - track.truth[t], 2);
  }
  return std::sqrt(squares / kSteps);
}

}  // namespace

int main() try {
  const doppio::NetDef step = doppio::ReadNet("step.pbtxt");
  doppio::Workspace workspace;
  FeedWeights(workspace);
  Learn(workspace, step);
  const double error = Serve(workspace, step);
  fmt::print(
      "\nOn a new track the filter is off by {:.3f}, and a measurement by "
      "{}.\n",
      error, kNoise);
  const bool has_found =
      std::abs(Learnt(workspace, "log_push") / kPush - 1) < 0.2 &&
      std::abs(Learnt(workspace, "log_noise") / kNoise - 1) < 0.1;
  return has_found && error < 0.7 * kNoise ? 0 : 1;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
