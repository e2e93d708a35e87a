#include <algorithm>
#include <cstdio>
#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/cli/progress.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/option_names.h"

DEFINE_string(data, "", "Blobs to cut into batches, written as for --input.");
DEFINE_string(validation, "", "Held-out data, measured with each report.");
DEFINE_string(optimizer, "adam", "sgd, adam, adagrad or kfac.");
DEFINE_double(lr, 0, "The learning rate, if not the optimizer's own.");
DEFINE_double(momentum, 0, "If not the optimizer's own.");
DEFINE_double(weight_decay, 0, "Shrinks parameters by this times the rate.");
DEFINE_double(clip, 0, "The greatest length of the gradient.");
DEFINE_double(damping, doppio::KfacOptions().damping,
              "K-FAC: added to the curvature.");
DEFINE_double(norm_constraint, doppio::KfacOptions().norm_constraint,
              "K-FAC: bounds each step; 0 does not.");
DEFINE_string(curvature, "propagated",
              "K-FAC: propagated, sampled, exact or empirical.");
DEFINE_string(adapt, "", "K-FAC: what to adapt, of damping,rate.");
DEFINE_string(schedule, "constant", "Of the rate: constant, linear or cosine.");
DEFINE_int64(warmup, 0, "Steps over which the rate first rises.");
DEFINE_int64(batch, 64, "Rows in a batch.");
DEFINE_int64(epochs, 1, "Passes over the data, in all.");
DEFINE_int64(steps, 0, "Steps in all, in place of --epochs.");
DEFINE_string(freeze, "", "Parameters to leave as they are: a,b.");
DEFINE_int64(report, 0, "Steps between reports; by default an epoch.");
DEFINE_string(checkpoint, "",
              "An .npz, saved with each report and each minute.");
DEFINE_bool(resume, false, "Go on from --checkpoint, if that exists.");
DEFINE_string(log, "", "A .csv for the reports.");
DEFINE_string(plot, "", "An .svg for the loss curve.");

namespace doppio::cli {
namespace {

int Choice(std::string_view flag, const std::string& given,
           const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, given);
  DOPPIO_ENFORCE(found != choices.end(), "--{} must be one of {}, got \"{}\"",
                 flag, Join(choices), given);
  return static_cast<int>(found - choices.begin());
}

// The flag for an option of Fit.
std::string FlagFor(std::string_view option) {
  if (option == "batch_size") return "--batch";
  if (option == "report_period") return "--report";
  if (option == "outputs") return "--fetch";
  if (option == "weights") return "--params";
  return fmt::format("--{}", option);
}

TrainingOptions TrainingOptionsFromFlags() {
  TrainingOptions options = {
      .loss = FLAGS_loss,
      .optimizer = static_cast<Optimizer>(
          Choice("optimizer", FLAGS_optimizer, OptimizerNames())),
      .weight_decay = FLAGS_weight_decay,
      .clip = FLAGS_clip,
      .frozen = SplitList(FLAGS_freeze),
      .net = OptionsFromFlags()};
  if (WasGiven("lr")) options.learning_rate = FLAGS_lr;
  if (WasGiven("momentum")) options.momentum = FLAGS_momentum;
  for (const char* flag :
       {"damping", "norm_constraint", "curvature", "adapt"}) {
    DOPPIO_ENFORCE(!WasGiven(flag) || options.optimizer == Optimizer::kKfac,
                   "--{} is for --optimizer kfac", flag);
  }
  options.kfac = {.estimate = static_cast<CurvatureEstimate>(Choice(
                      "curvature", FLAGS_curvature, CurvatureEstimateNames())),
                  .damping = FLAGS_damping,
                  .norm_constraint = FLAGS_norm_constraint};
  for (const std::string& item : SplitList(FLAGS_adapt)) {
    if (Choice("adapt", item, {"damping", "rate"}) == 0) {
      options.kfac.adapt_damping = true;
    } else {
      options.kfac.adapt_rate = true;
    }
  }
  options.net.outputs = SplitList(FLAGS_fetch);
  return options;
}

FitOptions FitOptionsFromFlags() {
  FitOptions options = {.training = TrainingOptionsFromFlags(),
                        .data = {ListedFiles(FLAGS_data)},
                        .validation = {ListedFiles(FLAGS_validation)},
                        .batch_size = FLAGS_batch,
                        .schedule = static_cast<Schedule>(Choice(
                            "schedule", FLAGS_schedule, ScheduleNames())),
                        .warmup = FLAGS_warmup,
                        .report_period = FLAGS_report,
                        .output = FLAGS_output,
                        .log = FLAGS_log,
                        .plot = FLAGS_plot,
                        .checkpoint = FLAGS_checkpoint,
                        .resume = FLAGS_resume,
                        .stop_on_signals = true,
                        .option_name = FlagFor};
  if (WasGiven("seed")) options.seed = FLAGS_seed;
  if (WasGiven("epochs")) options.epochs = FLAGS_epochs;
  if (WasGiven("steps")) options.steps = FLAGS_steps;
  return options;
}

void ListParameters(const Workspace& workspace, const Trainer& trainer) {
  size_t width = 0;
  int64_t count = 0;
  for (const std::string& name : trainer.parameters()) {
    width = std::max(width, name.size());
    count += workspace.Get(name).size();
  }
  fmt::print("Training {} numbers with {}:\n", count, FLAGS_optimizer);
  for (const std::string& name : trainer.parameters()) {
    Print("  {:{}}  {}\n", name, width, workspace.Get(name).type().ToString());
  }
  std::fflush(stdout);
}

int Train(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_loss.empty() && !FLAGS_data.empty(),
                 "--loss and --data are needed");
  const bool leads = JobRank() == 0;
  if (leads) CheckOutputs(operands[0], Content::kWeights);
  FitOptions options = FitOptionsFromFlags();
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());

  ProgressDisplay display;
  options.training.on_notice = [&](const std::string& notice) {
    display.Say(notice);
  };
  options.on_start = [&](const Trainer& trainer) {
    ListParameters(workspace, trainer);
    if (trainer.steps() > 0)
      display.Say(fmt::format("Going on after step {}", trainer.steps()));
  };
  options.on_step = [&](const FitProgress& progress) {
    display.ShowBar(progress);
  };
  options.on_report = [&](const FitReport& report) {
    display.Say(report.ToString());
  };
  const FitResult result = Fit(workspace, net, std::move(options));
  // The others wait for rank 0 as they leave. If one failed, mpirun would not.
  DOPPIO_ENFORCE(
      !leads || result.finished(), "stopped after step {} of {}{}",
      result.steps, result.last_step,
      FLAGS_checkpoint.empty() ? "" : "; --resume goes on from there");
  return 0;
}

const Registration kTrain({
    .name = "train",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Trains the parameters that a loss depends on.",
    .example = "doppio train mlp.pbtxt --init init.pbtxt --data train.npz "
               "--loss loss --output w.npz",
    .flags = {"loss",
              "data",
              "init",
              "params",
              "input: Blobs that are the same for all batches.",
              "output: An .npz or a .safetensors for all parameters.",
              "optimizer",
              "lr",
              "momentum",
              "weight_decay",
              "clip",
              "damping",
              "norm_constraint",
              "curvature",
              "adapt",
              "schedule",
              "warmup",
              "batch",
              "epochs",
              "steps",
              "freeze",
              "seed",
              "validation",
              "fetch: Numbers to report beside the loss: a,b.",
              "report",
              "log",
              "plot",
              "checkpoint",
              "resume",
              "device",
              "threads",
              "optimize"},
    .run = Train,
});

}  // namespace
}  // namespace doppio::cli
