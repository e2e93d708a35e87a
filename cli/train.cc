#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>
#include <sstream>
#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/cli/progress.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/transform/fine_tuning.h"

DEFINE_string(data, "", "Blobs to cut into batches: a.npz,t.csv,X=t.csv[a:d].");
DEFINE_string(validation, "", "Held-out data, measured with each report.");
DEFINE_double(validation_split, 0, "Or the fraction of --data to hold out.");
DEFINE_string(optimizer, "adam", "sgd, adam, adagrad, kfac or lbfgs.");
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
DEFINE_int64(batch, 64, "Rows in a batch; for lbfgs, all by default.");
DEFINE_int64(micro_batch, 0, "Sums a batch over passes of so many rows.");
DEFINE_string(memory, "", "Recomputes to fit a step in, say, 500MB or 2GB.");
DEFINE_int64(epochs, 1, "Passes over the data, in all.");
DEFINE_int64(steps, 0, "Steps in all, in place of --epochs.");
DEFINE_string(train, "", "The only parameters to train: a,*.bias.");
DEFINE_string(freeze, "", "Parameters to leave as they are: a,*.bias.");
DEFINE_int64(classes, 0, "Gives the model a new output layer for so many.");
DEFINE_int64(lora, 0, "Trains adapters of this rank on the dense layers.");
DEFINE_string(lora_layers, "", "The weights to adapt, if not all: *query*.");
DEFINE_string(adapters, "", "An archive for the adapters alone.");
DEFINE_int64(report, 0, "Steps between reports; by default an epoch.");
DEFINE_bool(keep_best, false, "End with the weights of the best report.");
DEFINE_int64(patience, 0, "Stop after so many reports without a new best.");
DEFINE_string(monitor, "", "What is best, if not the least loss: max:NAME.");
DEFINE_string(checkpoint, "",
              "An .npz, saved with each report and each minute.");
DEFINE_bool(resume, false, "Go on from --checkpoint, if that exists.");
DEFINE_string(log, "", "A .csv for the reports.");
DEFINE_string(plot, "", "An .svg for the curves of the reports.");

namespace doppio::cli {
namespace {

int Choice(std::string_view flag, const std::string& given,
           const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, given);
  DOPPIO_ENFORCE(found != choices.end(), "--{} must be one of {}, got \"{}\"",
                 flag, Join(choices), given);
  return static_cast<int>(found - choices.begin());
}

int64_t MemoryFromFlag() {
  if (FLAGS_memory.empty()) return 0;
  const std::map<std::string, double> units = {
      {"kb", 1e3}, {"mb", 1e6},     {"gb", 1e9},     {"k", 1e3},     {"m", 1e6},
      {"g", 1e9},  {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  std::istringstream text(FLAGS_memory);
  double number = 0;
  std::string unit;
  text >> number >> unit;
  for (char& c : unit)
    c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  DOPPIO_ENFORCE(bytes >= 1 && bytes < 1e18 && text.eof(),
                 "--memory must be a size with its unit, such as 500MB or 2GB, "
                 "got \"{}\"",
                 FLAGS_memory);
  return static_cast<int64_t>(bytes);
}

}  // namespace

TrainingOptions TrainingOptionsFromFlags() {
  TrainingOptions options = {
      .loss = FLAGS_loss,
      .optimizer = static_cast<Optimizer>(
          Choice("optimizer", FLAGS_optimizer, OptimizerNames())),
      .weight_decay = FLAGS_weight_decay,
      .clip = FLAGS_clip,
      .frozen = SplitList(FLAGS_freeze),
      .trained = SplitList(FLAGS_train),
      .micro_batch = FLAGS_micro_batch,
      .memory = MemoryFromFlag(),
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

namespace {

FitOptions FitOptionsFromFlags() {
  FitOptions options = {.training = TrainingOptionsFromFlags(),
                        .data = {ListedFiles(FLAGS_data)},
                        .validation = {ListedFiles(FLAGS_validation)},
                        .validation_split = FLAGS_validation_split,
                        .ids = ListedColumns(FLAGS_id),
                        .batch_size = FLAGS_batch,
                        .schedule = static_cast<Schedule>(Choice(
                            "schedule", FLAGS_schedule, ScheduleNames())),
                        .warmup = FLAGS_warmup,
                        .report_period = FLAGS_report,
                        .keep_best = FLAGS_keep_best,
                        .patience = FLAGS_patience,
                        .monitor = FLAGS_monitor,
                        .output = FLAGS_output,
                        .adapters = FLAGS_adapters,
                        .log = FLAGS_log,
                        .plot = FLAGS_plot,
                        .checkpoint = FLAGS_checkpoint,
                        .resume = FLAGS_resume,
                        .stop_on_signals = true,
                        .option_name = FlagOfOption};
  if (WasGiven("seed")) options.seed = FLAGS_seed;
  if (options.training.optimizer == Optimizer::kLbfgs && !WasGiven("batch"))
    options.batch_size = FitOptions::kAllRows;
  if (WasGiven("epochs")) options.epochs = FLAGS_epochs;
  if (WasGiven("steps")) options.steps = FLAGS_steps;
  return options;
}

// With --classes and --lora.
NetDef Adapted(Workspace& workspace, NetDef net,
               const TrainingOptions& options) {
  if (WasGiven("classes")) {
    const NetWithLoss loss = AddLoss(workspace, net, options.loss);
    net = ReplaceOutputLayer(workspace, net,
                             loss.scores.empty() ? loss.loss : loss.scores,
                             FLAGS_classes, FLAGS_seed);
  }
  DOPPIO_ENFORCE(WasGiven("lora") || FLAGS_lora_layers.empty(),
                 "--lora-layers needs --lora");
  if (!WasGiven("lora")) return net;
  LoraOptions lora = {FLAGS_lora, SplitList(FLAGS_lora_layers), options.frozen,
                      FLAGS_seed};
  lora.except.insert(lora.except.end(), options.trained.begin(),
                     options.trained.end());
  return AddLora(workspace, net, lora);
}

void ListWeights(const Workspace& workspace, const NetDef& net,
                 const std::vector<std::string>& names) {
  std::map<std::string_view, std::string> aliases;
  for (const WeightDef& weight : net.weight()) {
    if (weight.has_alias()) aliases[weight.name()] = "  " + weight.alias();
  }
  size_t width = 0;
  for (const std::string& name : names) width = std::max(width, name.size());
  for (const std::string& name : names) {
    Print("  {:{}}  {}{}\n", name, width,
          workspace.GetBlob(name).type().ToString(), aliases[name]);
  }
}

void ListParameters(const Workspace& workspace, const NetDef& net,
                    const Trainer& trainer) {
  int64_t count = 0;
  for (const std::string& name : trainer.parameters())
    count += workspace.Get(name).size();
  fmt::print("Training {} numbers with {}:\n", count, FLAGS_optimizer);
  ListWeights(workspace, net, trainer.parameters());
  if (!trainer.fixed().empty())
    fmt::print(
        "Left fixed, since they are no layer's weights (see --train):\n");
  ListWeights(workspace, net, trainer.fixed());
  std::fflush(stdout);
}

int Train(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_loss.empty() && !FLAGS_data.empty(),
                 "--loss and --data are needed");
  const bool leads = JobRank() == 0;
  const bool is_model = Extension(FLAGS_output) == ".onnx";
  if (leads)
    CheckOutputs(operands[0], is_model ? Content::kModel : Content::kWeights);
  FitOptions options = FitOptionsFromFlags();
  options.source = operands[0];
  Workspace workspace;
  const NetDef net = Adapted(
      workspace, LoadModel(workspace, operands[0], LoadOptionsFromFlags()),
      options.training);

  ProgressDisplay display;
  options.training.on_notice = [&](const std::string& notice) {
    display.Say(notice);
  };
  options.on_start = [&](const Trainer& trainer) {
    ListParameters(workspace, net, trainer);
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
    .example = "doppio train model.onnx --data train.npz --loss "
               "'cross_entropy(logits, labels)' --lora 8 --output tuned.onnx",
    .flags = {("loss: A blob, or cross_entropy, binary_cross_entropy, mse or "
               "l1 of two."),
              "data",
              "init",
              "params",
              "input: Blobs that are the same for all batches.",
              "output: An .onnx, or an archive for all parameters.",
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
              "micro_batch",
              "memory",
              "train",
              "freeze",
              "classes",
              "lora",
              "lora_layers",
              "adapters",
              "seed",
              "validation",
              "validation_split",
              "id",
              "fetch: Numbers to report beside the loss: a,b.",
              "report",
              "keep_best",
              "patience",
              "monitor",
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
