// Trainers, the batches that they are fed, and the loop around both.

#include <functional>
#include <memory>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

using OptimizerChoice = std::variant<std::string, KfacOptions>;

void LogNotice(const std::string& notice) {
  nb::module_::import_("logging").attr("getLogger")("doppio").attr("warning")(
      notice);
}

// Notices arise under the workspace's lock, and are logged once that is free.
class LockedTrainer {
 public:
  LockedTrainer(LockedWorkspace& workspace, const NetDef& net,
                TrainingOptions options)
      : workspace_(workspace) {
    options.on_notice = [this](const std::string& notice) {
      notices_.push_back(notice);
    };
    Locked([&](Workspace& w) { trainer_.emplace(w, net, options); });
  }

  double Step(double rate_factor) { return StepOn({}, rate_factor); }
  double StepOn(const NamedTensors& batch, double rate_factor) {
    double loss = 0;
    Locked([&](Workspace& w) {
      for (const auto& [name, tensor] : batch) w.Feed(name, tensor);
      loss = trainer_->Step(rate_factor);
    });
    return loss;
  }
  int64_t steps() const {
    return workspace_.Read([&](const Workspace&) { return trainer_->steps(); });
  }
  const Names& parameters() const { return trainer_->parameters(); }
  const Names& fixed() const { return trainer_->fixed(); }

 private:
  void Locked(const std::function<void(Workspace&)>& body) {
    const Names notices = workspace_.Write([&](Workspace& w) {
      body(w);
      return std::exchange(notices_, {});
    });
    for (const std::string& notice : notices)
      CallPython([&] { LogNotice(notice); });
  }

  LockedWorkspace& workspace_;
  Names notices_;
  std::optional<Trainer> trainer_;
};

struct LockedBatches {
  Batches batches;
  std::mutex mutex = {};
};

void BindKfacOptions(nb::module_& m) {
  const KfacOptions preset;
  nb::class_<KfacOptions>(m, "Kfac", "The optimizer 'kfac', with its options.")
      .def(
          "__init__",
          [](KfacOptions* self, const std::string& curvature, double damping,
             double norm_constraint, double decay, int64_t statistics_period,
             int64_t inverse_period, bool adapt_damping, bool adapt_rate) {
            new (self)
                KfacOptions{.estimate = CurvatureEstimateNamed(curvature),
                            .damping = damping,
                            .norm_constraint = norm_constraint,
                            .decay = decay,
                            .statistics_period = statistics_period,
                            .inverse_period = inverse_period,
                            .adapt_damping = adapt_damping,
                            .adapt_rate = adapt_rate};
          },
          nb::kw_only(), "curvature"_a = "propagated",
          "damping"_a = preset.damping,
          "norm_constraint"_a = preset.norm_constraint,
          "decay"_a = preset.decay,
          "statistics_period"_a = preset.statistics_period,
          "inverse_period"_a = preset.inverse_period,
          "adapt_damping"_a = preset.adapt_damping,
          "adapt_rate"_a = preset.adapt_rate);
}

TrainingOptions ToTrainingOptions(
    const std::string& loss, const OptimizerChoice& optimizer,
    std::optional<double> learning_rate, std::optional<double> momentum,
    double weight_decay, double clip, const NameOrNames& frozen,
    const NameOrNames& trained, int64_t micro_batch, int64_t memory,
    const NameOrNames& outputs, const DeviceName& device, int threads) {
  const auto* kfac = std::get_if<KfacOptions>(&optimizer);
  return {.loss = loss,
          .optimizer = kfac ? Optimizer::kKfac
                            : OptimizerNamed(std::get<std::string>(optimizer)),
          .learning_rate = learning_rate,
          .momentum = momentum,
          .weight_decay = weight_decay,
          .clip = clip,
          .frozen = Listed(frozen),
          .trained = Listed(trained),
          .micro_batch = micro_batch,
          .memory = memory,
          .kfac = kfac ? *kfac : KfacOptions(),
          .net = {Listed(outputs), DeviceOrDefault(device), threads}};
}

void InitTrainer(LockedTrainer* self, LockedWorkspace& workspace, NetDef net,
                 const std::string& loss, const OptimizerChoice& optimizer,
                 std::optional<double> learning_rate,
                 std::optional<double> momentum, double weight_decay,
                 double clip, const NameOrNames& frozen,
                 const NameOrNames& trained, int64_t micro_batch,
                 int64_t memory, const NameOrNames& outputs,
                 const DeviceName& device, int threads) {
  new (self) LockedTrainer(
      workspace, net,
      ToTrainingOptions(loss, optimizer, learning_rate, momentum, weight_decay,
                        clip, frozen, trained, micro_batch, memory, outputs,
                        device, threads));
}

template <class Signature>
using Callback = std::optional<nb::typed<nb::callable, Signature>>;

FitResult FitWithCallbacks(
    LockedWorkspace& workspace, NetDef net, const std::string& loss,
    const Data& data, const OptimizerChoice& optimizer,
    const std::optional<Data>& validation, double validation_split,
    const NameOrNames& ids, std::optional<int64_t> batch_size,
    std::optional<int64_t> seed, std::optional<int64_t> epochs,
    std::optional<int64_t> steps, std::optional<double> learning_rate,
    const std::string& schedule, int64_t warmup, std::optional<double> momentum,
    double weight_decay, double clip, const NameOrNames& frozen,
    const NameOrNames& trained, int64_t micro_batch, int64_t memory,
    const NameOrNames& outputs, int64_t report_period, bool keep_best,
    int64_t patience, const std::string& monitor,
    const std::optional<Path>& output, const std::optional<Path>& source,
    const std::optional<Path>& adapters, const std::optional<Path>& log,
    const std::optional<Path>& plot, const std::optional<Path>& checkpoint,
    bool resume, const Callback<nb::object(Names, int64_t)>& on_start,
    const Callback<nb::object(FitProgress)>& on_step,
    const Callback<nb::object(FitReport)>& on_report,
    const Callback<bool()>& should_stop, bool stop_on_signals,
    const DeviceName& device, int threads) {
  Borrowed arrays;
  FitOptions options = {
      .training = ToTrainingOptions(
          loss, optimizer, learning_rate, momentum, weight_decay, clip, frozen,
          trained, micro_batch, memory, outputs, device, threads),
      .data = ToDataset(data, arrays),
      .validation = validation ? ToDataset(*validation, arrays) : Dataset(),
      .validation_split = validation_split,
      .ids = Listed(ids),
      .seed = seed,
      .epochs = epochs,
      .steps = steps,
      .schedule = ScheduleNamed(schedule),
      .warmup = warmup,
      .report_period = report_period,
      .keep_best = keep_best,
      .patience = patience,
      .monitor = monitor,
      .output = output.value_or(""),
      .source = source.value_or(""),
      .adapters = adapters.value_or(""),
      .log = log.value_or(""),
      .plot = plot.value_or(""),
      .checkpoint = checkpoint.value_or(""),
      .resume = resume,
      .stop_on_signals = stop_on_signals};
  if (options.training.optimizer == Optimizer::kLbfgs)
    options.batch_size = FitOptions::kAllRows;
  if (batch_size) options.batch_size = *batch_size;
  return workspace.WriteWithCallbacks([&](Workspace& w, ReleasedGil& gil) {
    const auto in_python = [&gil](const auto& call) {
      // A thread that forks holds the GIL while it waits for the guards.
      const ForkGuard::Pause pause;
      return gil.WithGil(call);
    };
    options.training.on_notice = [&](const std::string& notice) {
      in_python([&] { LogNotice(notice); });
    };
    if (on_start) {
      options.on_start = [&](const Trainer& trainer) {
        in_python(
            [&] { (*on_start)(Names(trainer.parameters()), trainer.steps()); });
      };
    }
    // Python may keep what it gets, so these pass copies.
    if (on_step) {
      options.on_step = [&](const FitProgress& progress) {
        in_python([&] { (*on_step)(nb::cast(progress, nb::rv_policy::copy)); });
      };
    }
    if (on_report) {
      options.on_report = [&](const FitReport& report) {
        in_python([&] { (*on_report)(nb::cast(report, nb::rv_policy::copy)); });
      };
    }
    if (should_stop) {
      options.should_stop = [&] {
        return in_python(
            [&] { return static_cast<bool>(nb::bool_((*should_stop)())); });
      };
    }
    return Fit(w, net, std::move(options));
  });
}

void BindFit(nb::module_& m) {
  nb::class_<FitProgress>(m, "FitProgress", "What `on_step` is told.")
      .def_ro("step", &FitProgress::step, "How many are done.")
      .def_ro("last_step", &FitProgress::last_step)
      .def_ro("loss", &FitProgress::loss,
              "Of this step's batch, before the update.");
  nb::class_<FitReport>(m, "FitReport", "str() gives a line of `doppio train`.")
      .def_ro("step", &FitReport::step)
      .def_ro("epoch", &FitReport::epoch)
      .def_ro("seconds", &FitReport::seconds)
      .def_prop_ro(
          "measures",
          [](const FitReport& report) {
            return std::map(report.measures.begin(), report.measures.end());
          },
          "The means of the loss and `outputs` since the last report, and of "
          "each on held-out data as 'validation NAME'.")
      .def("__repr__", &FitReport::ToString);
  nb::class_<FitResult>(m, "FitResult", "From `fit`.")
      .def_ro("steps", &FitResult::steps)
      .def_ro("last_step", &FitResult::last_step)
      .def_prop_ro("finished", &FitResult::finished)
      .def_ro("stopped_early", &FitResult::stopped_early)
      .def_ro("best_step", &FitResult::best_step,
              "Whose weights were kept, or 0 for the last.")
      .def_ro("reports", &FitResult::reports,
              "With those of the runs that this one resumes.")
      .def("__repr__", [](const FitResult& result) {
        return fmt::format("<FitResult {}>",
                           result.reports.empty()
                               ? "without reports"
                               : result.reports.back().ToString());
      });
  m.def(
      "fit", FitWithCallbacks, "workspace"_a, "net"_a, "loss"_a, "data"_a,
      "optimizer"_a = "adam", nb::kw_only(), "validation"_a = nb::none(),
      "validation_split"_a = 0.0, "ids"_a = nb::tuple(),
      "batch_size"_a = nb::none(), "seed"_a = nb::none(),
      "epochs"_a = nb::none(), "steps"_a = nb::none(),
      "learning_rate"_a = nb::none(), "schedule"_a = "constant", "warmup"_a = 0,
      "momentum"_a = nb::none(), "weight_decay"_a = 0.0, "clip"_a = 0.0,
      "frozen"_a = nb::tuple(), "trained"_a = nb::tuple(), "micro_batch"_a = 0,
      "memory"_a = 0, "outputs"_a = nb::tuple(), "report_period"_a = 0,
      "keep_best"_a = false, "patience"_a = 0, "monitor"_a = "",
      "output"_a = nb::none(), "source"_a = nb::none(),
      "adapters"_a = nb::none(), "log"_a = nb::none(), "plot"_a = nb::none(),
      "checkpoint"_a = nb::none(), "resume"_a = false,
      "on_start"_a = nb::none(), "on_step"_a = nb::none(),
      "on_report"_a = nb::none(), "should_stop"_a = nb::none(),
      "stop_on_signals"_a = false, "device"_a = nb::none(), "threads"_a = 0,
      "Trains the workspace's parameters as `doppio train` does. `data` and "
      "`validation` are a file, a list of files, or a dict from a blob to an "
      "array or a file. A batch has 64 rows, and for 'lbfgs' all. `source` is "
      "the .onnx that an `output` of that kind is made from. Callbacks may "
      "read the workspace. Ctrl-C, or an "
      "exception from a callback, is raised once the files have been written.");
}

void BindBatches(nb::module_& m) {
  nb::class_<LockedBatches>(m, "Batches", "Arrays, cut along their first axis.")
      .def(
          "__init__",
          [](LockedBatches* self, const NamedArrayLikes& data, int64_t size,
             std::optional<int64_t> seed) {
            new (self) LockedBatches{Batches(ToTensors(data), size, seed)};
          },
          "data"_a, "size"_a, "seed"_a = nb::none(),
          "With a seed, each epoch has an order of its own.")
      .def(
          "feed",
          [](LockedBatches& self, int64_t n, LockedWorkspace& workspace) {
            DOPPIO_ENFORCE(n >= 0, "batches count from 0, got {}", n);
            return workspace.Write([&](Workspace& w) {
              const std::lock_guard alone(self.mutex);
              return self.batches.Feed(n, w);
            });
          },
          "n"_a, "workspace"_a,
          "Feeds batch n, counted through the epochs, and returns its rows.")
      .def_prop_ro("per_epoch", [](const LockedBatches& self) {
        return self.batches.per_epoch();
      });
}

}  // namespace

void BindTraining(nb::module_& m) {
  BindBatches(m);
  BindKfacOptions(m);
  BindFit(m);
  nb::class_<LockedTrainer>(
      m, "Trainer", "Minimises a net's loss over a workspace's parameters.")
      .def(
          "__init__", InitTrainer, "workspace"_a, "net"_a, "loss"_a,
          "optimizer"_a = "adam", nb::kw_only(), "learning_rate"_a = nb::none(),
          "momentum"_a = nb::none(), "weight_decay"_a = 0.0, "clip"_a = 0.0,
          "frozen"_a = nb::tuple(), "trained"_a = nb::tuple(),
          "micro_batch"_a = 0, "memory"_a = 0, "outputs"_a = nb::tuple(),
          "device"_a = nb::none(), "threads"_a = 0, nb::keep_alive<1, 2>(),
          "The loss is a blob, or such as 'cross_entropy(logits, labels)'. The "
          "optimizer is 'sgd', 'adam', 'adagrad', 'lbfgs' or 'kfac'. For that, "
          "for `micro_batch` rows and for a `memory` in bytes, a batch must "
          "have been fed. `outputs` are kept beside the loss.")
      .def("step", &LockedTrainer::Step, "rate_factor"_a = 1.0,
           "Trains on the batch that has been fed, and returns the loss before "
           "the update.")
      .def(
          "step",
          [](LockedTrainer& self, const NamedArrayLikes& batch,
             double rate_factor) {
            Borrowed borrowed;
            return self.StepOn(borrowed.Views(batch), rate_factor);
          },
          "batch"_a, "rate_factor"_a = 1.0,
          "The same, after feeding these arrays.")
      .def_prop_ro("steps", &LockedTrainer::steps,
                   "With those of all other trainers in this workspace.")
      .def_prop_ro("parameters", &LockedTrainer::parameters,
                   "The names of the blobs that it trains.")
      .def_prop_ro("fixed", &LockedTrainer::fixed,
                   "Those that it leaves because they are no layer's weights.");
}

}  // namespace doppio::python
