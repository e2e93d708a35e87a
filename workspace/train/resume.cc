#include "doppio/workspace/train/resume.h"

#include <filesystem>
#include <set>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/settings.h"

namespace doppio::train {
namespace {

// int64: the seed, the batch size, the number of rows and the optimizer.
constexpr char kRunBlob[] = "doppio/run";

}  // namespace

RunStart::RunStart(Workspace& workspace, const NetDef& net,
                   const io::NetInputs& taken, const FitOptions& options)
    : workspace_(workspace), options_(options) {
  std::set<std::string> inputs;
  for (const std::string& name : workspace.Names()) {
    const Blob& blob = workspace.GetBlob(name);
    if (name.starts_with("doppio/")) {
      if (name != kRandomStateBlob && !io::IsNote(name))
        workspace.MutableBlob(name).Clear();
    } else if (blob.is_tensor() && !blob.is_parameter() && taken.Takes(name)) {
      inputs.insert(name);
    }
  }
  if (!options.checkpoint.empty()) {
    net_ = Fingerprint(net.SerializeAsString());
    for (const std::string& name : inputs)
      inputs_[name] = Fingerprint(workspace.Fetch(name));
  }
  // Only rank 0 reads the checkpoint, so the others need not see its disk.
  if (options.resume && JobRank() == 0 &&
      std::filesystem::exists(options.checkpoint))
    LoadCheckpoint(workspace, options.checkpoint, net);
  // An input that the net changes belongs in the checkpoint.
  for (const OperatorDef& def : net.op()) {
    for (const std::string& name : def.output()) {
      if (inputs.contains(name))
        workspace.MutableBlob(name).set_is_parameter(true);
    }
  }
  if (options.resume) distributed::BroadcastState(workspace);
  DOPPIO_ENFORCE(
      !workspace.Has(kRunBlob) || workspace.Get(kRunBlob).size() == 4,
      "\"{}\" must have 4 elements", kRunBlob);
}

int64_t RunStart::seed() const {
  if (options_.seed) return *options_.seed;
  return workspace_.Has(kRunBlob) ? *workspace_.Get(kRunBlob).data<int64_t>()
                                  : 0;
}

void RunStart::EnforceSameOrder(const Batches& batches) {
  const auto& name = options_.option_name;
  const std::vector<int64_t> run = {
      seed(), options_.batch_size, batches.rows(),
      static_cast<int64_t>(options_.training.optimizer)};
  if (workspace_.Has(kRunBlob)) {
    const int64_t* earlier = workspace_.Get(kRunBlob).data<int64_t>();
    const std::string meanings[] = {
        fmt::format("{} ({})", name("seed"), earlier[0]),
        fmt::format("{} ({})", name("batch_size"), earlier[1]),
        fmt::format("number of rows ({})", earlier[2]), name("optimizer")};
    for (size_t i = 0; i < run.size(); ++i) {
      DOPPIO_ENFORCE(earlier[i] == run[i],
                     "{} was made with another {}; to start anew from its "
                     "weights, give it as {}",
                     options_.checkpoint, meanings[i], name("weights"));
    }
  }
  workspace_.Feed(kRunBlob, Tensor::Of<int64_t>({4}, run));
}

void RunStart::RecordSettings(const Batches& batches, int64_t last_step) {
  if (options_.checkpoint.empty()) return;
  Settings settings = batches.Fingerprints();
  settings["the net"] = net_;
  // What the workspace held under these names was only an earlier batch.
  for (const std::string& name : batches.names()) inputs_.erase(name);
  for (const auto& [name, fingerprint] : inputs_)
    settings[fmt::format("the input \"{}\"", name)] = fingerprint;
  // Checkpoints hold these two under the names of the program's flags.
  settings["--warmup"] = std::to_string(options_.warmup);
  settings["--schedule"] = NameOf(options_.schedule);
  if (options_.schedule != Schedule::kConstant)
    settings["--schedule"] += fmt::format(" over {} steps", last_step);
  for (std::string change :
       doppio::RecordSettings(workspace_, "doppio/settings", settings)) {
    if (change.starts_with("--")) {
      const size_t end = change.find(' ');
      change.replace(0, end, options_.option_name(change.substr(2, end - 2)));
    }
    options_.training.on_notice(change);
  }
}

}  // namespace doppio::train
