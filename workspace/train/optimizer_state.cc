#include "doppio/workspace/train/optimizer_state.h"

#include <algorithm>
#include <set>

#include "doppio/core/error.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/settings.h"
#include "doppio/workspace/train/step_writer.h"

namespace doppio::train {
namespace {

// One of the blobs that version 0.1 keeps for each parameter.
const char* StatePerParameter(Optimizer optimizer) {
  if (optimizer == Optimizer::kAdam) return "mean/";
  return optimizer == Optimizer::kAdagrad ? "squares/" : "velocity/";
}

Tensor OwnerOfState(const Workspace& workspace,
                    std::vector<std::string> parameters,
                    const std::string& loss) {
  std::ranges::sort(parameters);
  std::string all = loss;
  for (const std::string& name : parameters)
    all += '\0' + name + '\0' + workspace.Get(name).type().ToString();
  const std::string mark = Fingerprint(all);
  return Tensor::Of<uint8_t>({std::ssize(mark)},
                             std::vector<uint8_t>(mark.begin(), mark.end()));
}

bool HasTakenSteps(const Workspace& workspace, const std::string& counter) {
  return workspace.Has(counter) &&
         workspace.Fetch(counter) != Tensor::Zeros(DType::kInt64, {1});
}

// Moves what `from` holds for these parameters, and copies what is for none.
// Under `marker` is a blob for each parameter that has state.
void MoveState(Workspace& workspace, const std::string& from,
               const std::string& to, const std::string& marker,
               const std::vector<std::string>& parameters) {
  const std::set<std::string> own(parameters.begin(), parameters.end());
  for (const std::string& name : workspace.Names()) {
    if (!name.starts_with(from)) continue;
    const std::string rest = name.substr(from.size());
    const std::string parameter = rest.substr(rest.find('/') + 1);
    if (!own.contains(parameter) && workspace.Has(marker + parameter)) continue;
    workspace.Feed(to + rest, workspace.Fetch(name));
    if (own.contains(parameter)) workspace.MutableBlob(name).Clear();
  }
}

Settings SettingsOf(const TrainingOptions& options) {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  Settings settings = {
      {"the learning rate", text(*options.learning_rate)},
      {"the momentum",
       options.momentum ? text(*options.momentum) : "the default"},
      {"the weight decay", text(options.weight_decay)},
      {"the length for clipping", text(options.clip)}};
  if (options.optimizer != Optimizer::kKfac) return settings;
  const KfacOptions& k = options.kfac;
  settings.insert({{"the curvature", NameOf(k.estimate)},
                   {"the damping", text(k.damping)},
                   {"the norm constraint", text(k.norm_constraint)},
                   {"the decay of statistics", text(k.decay)},
                   {"the period of statistics", text(k.statistics_period)},
                   {"the period of inverses", text(k.inverse_period)},
                   {"adapting the damping", text(k.adapt_damping)},
                   {"adapting the rate", text(k.adapt_rate)}});
  return settings;
}

}  // namespace

std::string ClaimOptimizerState(Workspace& workspace,
                                const std::vector<std::string>& parameters,
                                const TrainingOptions& options) {
  const Tensor owner = OwnerOfState(workspace, parameters, options.loss);
  const std::string optimizer = NameOf(options.optimizer);
  const std::string first = fmt::format("doppio/{}/", optimizer);
  const std::string marker = first + StatePerParameter(options.optimizer);
  const std::vector<std::string> names = workspace.Names();
  // Version 0.1 names no owner, and keeps all trainers' state in one place.
  const bool inherits =
      !workspace.Has(first + "owner") &&
      std::ranges::all_of(parameters, [&](const std::string& name) {
        return workspace.Has(marker + name);
      });
  const bool inherits_all =
      inherits && std::ranges::count_if(names, [&](const std::string& name) {
                    return name.starts_with(marker);
                  }) == std::ssize(parameters);
  for (int n = 1;; ++n) {
    std::string prefix =
        n == 1 ? first : fmt::format("doppio/{}.{}/", optimizer, n);
    if (workspace.Has(prefix + "owner")) {
      if (workspace.Fetch(prefix + "owner") == owner) return prefix;
      continue;
    }
    const auto is_in_state = [&](const std::string& name) {
      return name.starts_with(prefix);
    };
    if (!inherits_all && std::ranges::any_of(names, is_in_state)) continue;
    if (inherits) {
      if (n > 1) MoveState(workspace, first, prefix, marker, parameters);
      workspace.Feed(prefix + kOwnSteps, workspace.Fetch(kStepBlob));
    } else if (n > 1 && options.on_notice &&
               HasTakenSteps(workspace, kStepBlob)) {
      options.on_notice(fmt::format(
          "the loss or the set of trained parameters differs from the earlier "
          "run's, so {} starts afresh",
          optimizer));
    }
    workspace.Feed(prefix + "owner", owner);
    return prefix;
  }
}

void RecordOptions(Workspace& workspace, const std::string& prefix,
                   const TrainingOptions& options) {
  const std::vector<std::string> changes =
      RecordSettings(workspace, prefix + "settings", SettingsOf(options));
  if (!options.on_notice || !HasTakenSteps(workspace, prefix + kOwnSteps))
    return;
  for (const std::string& change : changes) options.on_notice(change);
}

}  // namespace doppio::train
