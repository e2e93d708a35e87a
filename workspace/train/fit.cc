#include "doppio/workspace/train/fit.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numbers>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/io/net_inputs.h"
#include "doppio/workspace/io/paths.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/best_weights.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/measures.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/records.h"
#include "doppio/workspace/train/resume.h"
#include "doppio/workspace/train/stopper.h"
#include "doppio/workspace/train/training_data.h"
#include "doppio/workspace/train/training_log.h"
#include "doppio/workspace/transform/adapters.h"

namespace doppio {
namespace {

void CheckFitOptions(const FitOptions& options) {
  const auto& name = options.option_name;
  DOPPIO_ENFORCE(!options.training.loss.empty() && !options.data.empty(),
                 "{} and {} are needed, and neither may be empty", name("loss"),
                 name("data"));
  DOPPIO_ENFORCE(!options.epochs || !options.steps, "give {} or {}, not both",
                 name("epochs"), name("steps"));
  DOPPIO_ENFORCE(!options.resume || !options.checkpoint.empty(), "{} needs {}",
                 name("resume"), name("checkpoint"));
  DOPPIO_ENFORCE(
      options.training.optimizer != Optimizer::kLbfgs ||
          (options.schedule == Schedule::kConstant && options.warmup == 0),
      "L-BFGS chooses its own steps, so it takes no {} or {}", name("schedule"),
      name("warmup"));
  DOPPIO_ENFORCE(options.batch_size > 0, "{} must be at least 1, got {}",
                 name("batch_size"), options.batch_size);
  DOPPIO_ENFORCE(options.validation_split >= 0 && options.validation_split < 1,
                 "{} must be at least 0 and below 1, got {}",
                 name("validation_split"), options.validation_split);
  DOPPIO_ENFORCE(options.validation.empty() || options.validation_split == 0,
                 "give {} or {}, not both", name("validation"),
                 name("validation_split"));
  DOPPIO_ENFORCE(
      options.monitor.empty() || options.keep_best || options.patience > 0,
      "{} needs {} or {}", name("monitor"), name("keep_best"),
      name("patience"));
  for (const auto& [option, value] :
       {std::pair("epochs", options.epochs.value_or(0)),
        {"steps", options.steps.value_or(0)},
        {"report_period", options.report_period},
        {"warmup", options.warmup},
        {"patience", options.patience}}) {
    DOPPIO_ENFORCE(value >= 0, "{} must not be negative, got {}", name(option),
                   value);
  }
}

// Hours of work must not end at a mistyped path.
void CheckFitPaths(const FitOptions& options) {
  const auto& name = options.option_name;
  std::vector<io::FileRole> outputs, inputs;
  const auto add = [&](std::string_view option, const std::string& path,
                       const std::vector<std::string>& extensions) {
    if (path.empty()) return;
    DOPPIO_ENFORCE(std::ranges::count(extensions, Extension(path)) > 0,
                   "{} must end in {}", path, Join(extensions, " or "));
    outputs.push_back({name(option), path});
  };
  add("checkpoint", options.checkpoint, {".npz"});
  add("output", options.output, {".npz", ".safetensors", ".onnx"});
  add("adapters", options.adapters, {".npz", ".safetensors"});
  add("log", options.log, {".csv"});
  add("plot", options.plot, {".svg"});
  for (const TensorFile& file : options.data.files)
    inputs.push_back({name("data"), file.path});
  for (const TensorFile& file : options.validation.files)
    inputs.push_back({name("validation"), file.path});
  io::EnforceSafeOutputs(outputs, inputs);
  DOPPIO_ENFORCE(options.resume || options.checkpoint.empty() ||
                     !std::filesystem::exists(options.checkpoint),
                 "{} exists; give {} to go on from it, or remove it",
                 options.checkpoint, name("resume"));
}

// On all rows, an epoch of L-BFGS is a single step.
int64_t DefaultEpochs(const FitOptions& options) {
  return options.training.optimizer == Optimizer::kLbfgs &&
                 options.batch_size == FitOptions::kAllRows
             ? 100
             : 1;
}

// For the step with this number, from 0.
double ScheduledFactor(const FitOptions& options, int64_t step,
                       int64_t last_step) {
  const int64_t warmup = options.warmup;
  if (step < warmup) return static_cast<double>(step + 1) / warmup;
  const double done = static_cast<double>(step - warmup) / (last_step - warmup);
  switch (options.schedule) {
    case Schedule::kLinear:
      return 1 - done;
    case Schedule::kCosine:
      return (1 + std::cos(std::numbers::pi * done)) / 2;
    case Schedule::kConstant:
      break;
  }
  return 1;
}

// One call of Fit.
class FitRun {
 public:
  FitRun(Workspace& workspace, FitOptions options)
      : workspace_(workspace), options_(std::move(options)) {
    if (!options_.option_name) options_.option_name = InBackticks;
    CheckFitOptions(options_);
    if (leads_) CheckFitPaths(options_);

    TrainingOptions& training = options_.training;
    if (training.net.threads == 0 && JobSize() > 1)
      training.net.threads = distributed::ThreadsPerRank();
    training.on_notice = [this, callback = std::move(training.on_notice)](
                             const std::string& notice) {
      Tell(callback, notice);
    };
  }

  // A later run that lacks one of these must not find the last batch.
  ~FitRun() {
    if (!batches_) return;
    for (const std::string& name : batches_->names())
      workspace_.MutableBlob(name).Clear();
  }

  // Restores the checkpoint, opens the data and makes the trainer.
  void Prepare(const NetDef& model) {
    TrainingOptions& training = options_.training;
    DOPPIO_ENFORCE(
        options_.adapters.empty() || !transform::AdaptedWeights(model).empty(),
        "{} is given, but the net has no adapters",
        options_.option_name("adapters"));
    const std::string given_loss = training.loss;
    NetWithLoss objective = AddLoss(workspace_, model, given_loss);
    const NetDef& net = objective.net;
    training.loss = objective.loss;
    std::vector<std::string>& outputs = training.net.outputs;
    if (!objective.accuracy.empty() &&
        std::ranges::count(outputs, objective.accuracy) == 0)
      outputs.insert(outputs.begin(), objective.accuracy);
    outputs.insert(outputs.begin(), training.loss);
    io::NetInputs taken;
    taken.Add(net, training.net.outputs);

    train::RunStart start(workspace_, net, taken, options_);
    train::TrainingData data = train::OpenTrainingData(
        workspace_, objective, taken, options_, start.seed());
    batches_ = std::move(data.batches);
    start.EnforceSameOrder(*batches_);
    training.sharded = batches_->names();
    batches_->Feed(0, workspace_);
    if (!objective.labels.empty()) {
      DOPPIO_ENFORCE(
          workspace_.Has(objective.labels) || !taken.Takes(objective.labels),
          ErrorCode::kNotFound, "{} has no labels \"{}\", only {}",
          options_.option_name("data"), objective.labels,
          Join(training.sharded));
      // The batch may call for another form of the loss.
      objective = AddLoss(workspace_, model, given_loss);
    }
    objective.net =
        train::WithEmptyCaches(workspace_, std::move(objective.net));
    std::vector<std::string> measures = training.net.outputs;
    if (data.held_out) {
      validation_.emplace(workspace_, objective, options_,
                          std::move(*data.held_out));
      for (const std::string& name : training.net.outputs)
        measures.push_back("validation " + name);
    }
    last_step_ =
        options_.steps
            ? *options_.steps
            : CheckedMul(options_.epochs.value_or(DefaultEpochs(options_)),
                         batches_->per_epoch());
    log_.emplace(workspace_, options_, measures, batches_->per_epoch());
    if (leads_) start.RecordSettings(*batches_, last_step_);
    if (leads_) records_.emplace(workspace_, model, *log_, options_);
    means_.emplace(outputs, objective);
    TrainingOptions counting = training;
    counting.net = train::WithCount(training.net, objective);
    trainer_.emplace(workspace_, net, counting);
    if (options_.keep_best || options_.patience > 0)
      best_.emplace(workspace_, net, options_, measures,
                    trainer_->parameters());
  }

  FitResult Train() {
    if (options_.stop_on_signals) stopper_.CatchSignals();
    // No rank gets past this before all catch signals.
    distributed::EnforceSameOnAllRanks("the last step", last_step_);
    Tell(options_.on_start, *trainer_);
    stopper_.RethrowIfAny();

    const int64_t period = options_.report_period > 0 ? options_.report_period
                                                      : batches_->per_epoch();
    bool stops = is_out_of_patience();
    for (int64_t step = trainer_->steps(); step < last_step_ && !stops;) {
      const int64_t rows = batches_->FeedShard(step, workspace_);
      double loss = 0;
      try {
        loss = trainer_->Step(ScheduledFactor(options_, step++, last_step_));
      } catch (const Error&) {
        Salvage();
        throw;
      }
      means_->Add(workspace_, rows);
      Tell(options_.on_step, FitProgress{step, last_step_, loss});
      const bool is_last = step == last_step_;
      stops = !is_last && stopper_.AnyRankStops(options_.should_stop);
      const bool reports = stops || is_last || step % period == 0;
      if (reports) {
        // Whoever has asked to stop may not wait for long.
        Report(step, /*validates=*/!stops);
        if (!stops && !is_last)
          stops = stopper_.AnyRankStops(options_.should_stop) ||
                  is_out_of_patience();
      }
      if (leads_) records_->AfterStep(reports, stops || is_last);
    }
    const int64_t steps = trainer_->steps();
    const std::vector<std::string> trained = trainer_->parameters();
    // Writing the model takes memory of its own.
    trainer_.reset();
    validation_.reset();
    const auto keep_best = [&] {
      if (best_) best_->Restore();
    };
    if (best_) options_.training.on_notice(best_->Verdict(steps < last_step_));
    if (leads_) {
      records_->Finish(trained, keep_best);
    } else {
      keep_best();
    }
    stopper_.RethrowIfAny();
    return {steps, last_step_, log_->Reports(),
            steps < last_step_ && is_out_of_patience(),
            best_ ? best_->step() : 0};
  }

 private:
  template <class Callback, class News>
  void Tell(const Callback& callback, const News& news) {
    if (leads_ && callback) stopper_.Call([&] { callback(news); });
  }

  bool is_out_of_patience() const {
    return best_ && best_->is_out_of_patience();
  }

  // After a step has failed. The reports show how it came to this.
  void Salvage() {
    if (leads_) records_->TryReports();
    if (!best_ || best_->step() == 0) return;
    options_.training.on_notice(best_->Verdict(/*has_steps_left=*/false));
    best_->Restore();
    if (leads_) records_->TryWeights(trainer_->parameters());
  }

  void Report(int64_t step, bool validates) {
    std::vector<double> values;
    means_->MoveTo(values);
    if (validation_ && validates) validation_->AppendTo(values);
    const FitReport report = log_->AddRow(step, values);
    if (best_ && validates) best_->Judge(report);
    Tell(options_.on_report, report);
  }

  Workspace& workspace_;
  FitOptions options_;
  const bool leads_ = JobRank() == 0;
  int64_t last_step_ = 0;
  train::Stopper stopper_;
  std::optional<Batches> batches_;
  std::optional<train::Means> means_;
  std::optional<train::Validation> validation_;
  std::optional<train::TrainingLog> log_;
  std::optional<train::Records> records_;
  std::optional<Trainer> trainer_;
  std::optional<train::BestWeights> best_;
};

}  // namespace

std::string FitReport::ToString() const {
  std::string line =
      fmt::format("epoch {:.4g}  step {}  {:.1f} s", epoch, step, seconds);
  for (const auto& [name, value] : measures)
    line += fmt::format("  {} {:.4g}", name, value);
  return line;
}

FitResult Fit(Workspace& workspace, const NetDef& net, FitOptions options) {
  FitRun run(workspace, std::move(options));
  run.Prepare(net);
  return run.Train();
}

}  // namespace doppio
