#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <numbers>
#include <optional>

#include "doppio/cli/command.h"
#include "doppio/cli/measures.h"
#include "doppio/cli/outputs.h"
#include "doppio/cli/records.h"
#include "doppio/cli/resume.h"
#include "doppio/cli/training_log.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/trainer.h"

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

volatile std::sig_atomic_t asked_to_stop = 0;

// A second signal ends the program at once, except in a job: mpirun passes on a
// signal that a batch system has already sent to all.
void CatchSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { asked_to_stop = 1; };
  action.sa_flags = SA_RESTART | (JobSize() == 1 ? SA_RESETHAND : 0);
  for (const int signal : {SIGINT, SIGTERM})
    sigaction(signal, &action, nullptr);
  // A terminal that closes may send two. Under nohup it stays ignored.
  struct sigaction inherited = {};
  sigaction(SIGHUP, nullptr, &inherited);
  action.sa_flags = SA_RESTART;
  if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool AnyRankIsAskedToStop() {
  double count = asked_to_stop;
  distributed::SumOverRanks({&count, 1});
  return count > 0;
}

int Choice(std::string_view flag, const std::string& given,
           const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, given);
  DOPPIO_ENFORCE(found != choices.end(), "--{} must be one of {}, got \"{}\"",
                 flag, Join(choices), given);
  return static_cast<int>(found - choices.begin());
}

void CheckFlags() {
  DOPPIO_ENFORCE(!FLAGS_loss.empty() && !FLAGS_data.empty(),
                 "--loss and --data are needed");
  DOPPIO_ENFORCE(!WasGiven("epochs") || !WasGiven("steps"),
                 "give --epochs or --steps, not both");
  DOPPIO_ENFORCE(!FLAGS_resume || !FLAGS_checkpoint.empty(),
                 "--resume needs --checkpoint");
  for (const auto& [flag, value] : {std::pair("epochs", FLAGS_epochs),
                                    {"steps", FLAGS_steps},
                                    {"report", FLAGS_report},
                                    {"warmup", FLAGS_warmup}}) {
    DOPPIO_ENFORCE(value >= 0, "--{} must not be negative, got {}", flag,
                   value);
  }
}

// Hours of work must not end at a mistyped path.
void CheckPaths(const std::string& net) {
  for (const auto& [path, extension] : {std::pair(FLAGS_output, ".npz"),
                                        {FLAGS_checkpoint, ".npz"},
                                        {FLAGS_log, ".csv"},
                                        {FLAGS_plot, ".svg"}}) {
    if (path.empty()) continue;
    DOPPIO_ENFORCE(Extension(path) == extension ||
                       (path == FLAGS_output && IsArchive(path)),
                   "{} must end in {}", path, extension);
  }
  CheckOutputs(net, Content::kWeights);
  DOPPIO_ENFORCE(FLAGS_resume || FLAGS_checkpoint.empty() ||
                     !std::filesystem::exists(FLAGS_checkpoint),
                 "{} exists; give --resume to go on from it, or remove it",
                 FLAGS_checkpoint);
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
    (Choice("adapt", item, {"damping", "rate"}) == 0
         ? options.kfac.adapt_damping
         : options.kfac.adapt_rate) = true;
  }
  if (options.net.threads == 0 && JobSize() > 1)
    options.net.threads = distributed::ThreadsPerRank();
  options.net.outputs = SplitList(FLAGS_fetch);
  options.net.outputs.insert(options.net.outputs.begin(), FLAGS_loss);
  return options;
}

double RateFactor(int schedule, int64_t step, int64_t last_step) {
  if (step < FLAGS_warmup) return static_cast<double>(step + 1) / FLAGS_warmup;
  const double done =
      static_cast<double>(step - FLAGS_warmup) / (last_step - FLAGS_warmup);
  const double factors[] = {1, 1 - done,
                            (1 + std::cos(std::numbers::pi * done)) / 2};
  return factors[schedule];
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
  CheckFlags();
  const bool leads = JobRank() == 0;
  if (leads) CheckPaths(operands[0]);
  TrainingOptions options = TrainingOptionsFromFlags();
  const int schedule =
      Choice("schedule", FLAGS_schedule, {"constant", "linear", "cosine"});
  NetAndWeights model = ReadModel(operands[0]);
  Workspace workspace;
  const Settings settings = FeedState(workspace, model);

  Batches batches = TrainingBatches(workspace, model.net, options.optimizer);
  options.sharded = batches.names();
  std::vector<std::string> measures = options.net.outputs;
  std::optional<Validation> validation;
  if (!FLAGS_validation.empty()) {
    validation.emplace(workspace, model.net, options.net,
                       InContext("--validation",
                                 [&] {
                                   return OpenBatches(FLAGS_validation,
                                                      model.net, FLAGS_batch,
                                                      {});
                                 }),
                       batches.names());
    for (const std::string& name : options.net.outputs)
      measures.push_back("validation " + name);
  }
  const int64_t last_step = WasGiven("steps")
                                ? FLAGS_steps
                                : CheckedMul(FLAGS_epochs, batches.per_epoch());
  const int64_t period = FLAGS_report > 0 ? FLAGS_report : batches.per_epoch();
  TrainingLog log(workspace, measures, batches.per_epoch(), last_step);
  if (leads) {
    options.on_notice = [&](const std::string& notice) { log.Say(notice); };
    std::ranges::for_each(RecordRun(workspace, settings, batches, last_step),
                          options.on_notice);
  }
  batches.Feed(0, workspace);
  Trainer trainer(workspace, model.net, options);
  CatchSignals();
  // No rank gets past this before all catch signals.
  distributed::EnforceSameOnAllRanks("the last step", last_step);
  if (leads) ListParameters(workspace, trainer);
  if (leads && trainer.steps() > 0)
    log.Say(fmt::format("Going on after step {}", trainer.steps()));

  Means means(options.net.outputs);
  Records records(workspace, log);
  bool stops = false;
  for (int64_t step = trainer.steps(); step < last_step && !stops;) {
    const int64_t rows = batches.FeedShard(step, workspace);
    double loss = 0;
    try {
      loss = trainer.Step(RateFactor(schedule, step++, last_step));
    } catch (const Error&) {
      if (leads) records.TryReports();  // They show how it came to this.
      throw;
    }
    means.Add(workspace, rows);
    stops = AnyRankIsAskedToStop() && step < last_step;
    const bool reports = stops || step % period == 0 || step == last_step;
    std::vector<double> row;
    if (reports) means.MoveTo(row);
    // Whoever has sent a signal may not wait for long.
    if (reports && validation && !stops) validation->AppendTo(row);
    if (!leads) continue;
    log.ShowProgress(step, loss);
    if (reports) log.AddRow(step, row);
    records.AfterStep(reports, stops || step == last_step);
  }
  // The others wait for rank 0 as they leave. If one failed, mpirun would not.
  if (!leads) return 0;
  records.Finish();
  DOPPIO_ENFORCE(
      trainer.steps() >= last_step, "stopped after step {} of {}{}",
      trainer.steps(), last_step,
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
