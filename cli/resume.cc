#include "doppio/cli/resume.h"

#include <algorithm>
#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/train/checkpoint.h"

DECLARE_string(data);
DECLARE_string(checkpoint);
DECLARE_string(schedule);
DECLARE_int64(batch);
DECLARE_int64(warmup);
DECLARE_bool(resume);

namespace doppio::cli {

Settings FeedState(Workspace& workspace, NetAndWeights& model) {
  const std::vector<std::string> inputs = FeedFromFlags(workspace, &model);
  // From a checkpoint given as --params, only the weights count.
  for (const std::string& name : workspace.Names()) {
    if (name.starts_with("doppio/") && name != "doppio/random_state")
      workspace.MutableBlob(name).Clear();
  }
  Settings settings;
  if (!FLAGS_checkpoint.empty()) {
    settings["the net"] = Fingerprint(model.net.SerializeAsString());
    for (const std::string& name : inputs) {
      settings[fmt::format("the input \"{}\"", name)] =
          Fingerprint(workspace.Get(name));
    }
  }
  // Only rank 0 reads the checkpoint, so the others need not see its disk.
  if (FLAGS_resume && JobRank() == 0 &&
      std::filesystem::exists(FLAGS_checkpoint))
    LoadCheckpoint(workspace, FLAGS_checkpoint, model.net);
  // An input that the net changes belongs in the checkpoint.
  for (const OperatorDef& def : model.net.op()) {
    for (const std::string& name : def.output()) {
      if (std::ranges::count(inputs, name) > 0)
        workspace.MutableBlob(name).set_is_parameter(true);
    }
  }
  if (FLAGS_resume) distributed::BroadcastState(workspace);
  return settings;
}

Batches TrainingBatches(Workspace& workspace, const NetDef& net,
                        Optimizer optimizer) {
  constexpr char kBlob[] = "doppio/run";
  constexpr const char* kMeanings[] = {"--seed", "--batch", "number of rows",
                                       "--optimizer"};
  const bool resumed = workspace.Has(kBlob);
  if (resumed)
    DOPPIO_ENFORCE(workspace.Get(kBlob).size() == 4,
                   "\"{}\" must have 4 elements", kBlob);
  const int64_t seed = resumed && !WasGiven("seed")
                           ? *workspace.Get(kBlob).data<int64_t>()
                           : FLAGS_seed;
  Batches batches = InContext("--data", [&] {
    return OpenBatches(FLAGS_data, net, FLAGS_batch, seed);
  });
  const std::vector<int64_t> run = {seed, FLAGS_batch, batches.rows(),
                                    static_cast<int64_t>(optimizer)};
  for (size_t i = 0; resumed && i < run.size(); ++i) {
    const int64_t earlier = workspace.Get(kBlob).data<int64_t>()[i];
    DOPPIO_ENFORCE(earlier == run[i],
                   "{} was made with another {}{}; to start anew from its "
                   "weights, give it as --params",
                   FLAGS_checkpoint, kMeanings[i],
                   i < 3 ? fmt::format(" ({})", earlier) : "");
  }
  workspace.Feed(kBlob, Tensor::Of<int64_t>({4}, run));
  return batches;
}

std::vector<std::string> RecordRun(Workspace& workspace, Settings settings,
                                   const Batches& batches, int64_t last_step) {
  if (FLAGS_checkpoint.empty()) return {};
  settings.merge(batches.Fingerprints());
  settings["--warmup"] = std::to_string(FLAGS_warmup);
  settings["--schedule"] =
      FLAGS_schedule == "constant"
          ? FLAGS_schedule
          : fmt::format("{} over {} steps", FLAGS_schedule, last_step);
  return RecordSettings(workspace, "doppio/settings", settings);
}

}  // namespace doppio::cli
