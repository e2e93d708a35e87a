// Trainers, and the batches that they are fed.

#include <memory>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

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

  double Step(double rate_factor) {
    double loss = 0;
    Locked([&](Workspace&) { loss = trainer_->Step(rate_factor); });
    return loss;
  }
  int64_t steps() const {
    return workspace_.Read([&](const Workspace&) { return trainer_->steps(); });
  }
  const Names& parameters() const { return trainer_->parameters(); }

 private:
  void Locked(const std::function<void(Workspace&)>& body) {
    const Names notices = workspace_.Write([&](Workspace& w) {
      body(w);
      return std::exchange(notices_, {});
    });
    for (const std::string& notice : notices) {
      CallPython([&] {
        nb::module_::import_("logging").attr("getLogger")("doppio").attr(
            "warning")(notice);
      });
    }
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

void InitTrainer(LockedTrainer* self, LockedWorkspace& workspace, NetDef net,
                 const std::string& loss,
                 const std::variant<std::string, KfacOptions>& optimizer,
                 std::optional<double> learning_rate,
                 std::optional<double> momentum, double weight_decay,
                 double clip, const NameOrNames& frozen,
                 const NameOrNames& outputs, const DeviceName& device,
                 int threads) {
  const auto* kfac = std::get_if<KfacOptions>(&optimizer);
  new (self) LockedTrainer(
      workspace, net,
      {.loss = loss,
       .optimizer = kfac ? Optimizer::kKfac
                         : OptimizerNamed(std::get<std::string>(optimizer)),
       .learning_rate = learning_rate,
       .momentum = momentum,
       .weight_decay = weight_decay,
       .clip = clip,
       .frozen = Listed(frozen),
       .kfac = kfac ? *kfac : KfacOptions(),
       .net = {Listed(outputs), DeviceOrDefault(device), threads}});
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
  nb::class_<LockedTrainer>(
      m, "Trainer", "Minimises a net's loss over a workspace's parameters.")
      .def("__init__", InitTrainer, "workspace"_a, "net"_a, "loss"_a,
           "optimizer"_a = "adam", nb::kw_only(),
           "learning_rate"_a = nb::none(), "momentum"_a = nb::none(),
           "weight_decay"_a = 0.0, "clip"_a = 0.0, "frozen"_a = nb::tuple(),
           "outputs"_a = nb::tuple(), "device"_a = nb::none(), "threads"_a = 0,
           nb::keep_alive<1, 2>(),
           "The optimizer is 'sgd', 'adam', 'adagrad' or 'kfac', for which a "
           "batch must have been fed. `outputs` are kept beside the loss.")
      .def("step", &LockedTrainer::Step, "rate_factor"_a = 1.0,
           "Trains on the batch that has been fed, and returns the loss before "
           "the update.")
      .def_prop_ro("steps", &LockedTrainer::steps,
                   "With those of all other trainers in this workspace.")
      .def_prop_ro("parameters", &LockedTrainer::parameters,
                   "The names of the blobs that it trains.");
}

}  // namespace doppio::python
