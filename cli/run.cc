#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/plan.h"

namespace doppio::cli {
namespace {

// Each returns the names of the outputs.

std::vector<std::string> RunNet(Workspace& workspace, const std::string& path,
                                int64_t runs) {
  const NetDef def =
      InferenceByDefault(LoadModel(workspace, path, LoadOptionsFromFlags()));
  NetOptions options = OptionsFromFlags();
  options.outputs = OutputNames(def);
  Net net(workspace, def, options);
  for (int64_t i = 0; i < runs; ++i) net.Run();
  return options.outputs;
}

std::vector<std::string> RunSteps(Workspace& workspace, const std::string& path,
                                  int64_t runs) {
  const PlanDef plan =
      InferenceByDefault(LoadPlan(workspace, path, LoadOptionsFromFlags()));
  for (int64_t i = 0; i < runs; ++i)
    RunPlan(workspace, plan, OptionsFromFlags());
  return FLAGS_fetch.empty() ? PlanOutputs(plan, workspace)
                             : SplitList(FLAGS_fetch);
}

int Run(const Operands& operands) {
  const int64_t runs = WasGiven("iters") ? FLAGS_iters : 1;
  DOPPIO_ENFORCE(runs > 0, "--iters must be at least 1, got {}", runs);
  const std::string& path = operands[0];
  CheckOutputs(path, Content::kResults);
  Workspace workspace;
  const std::vector<std::string> names = IsPlanFile(path)
                                             ? RunSteps(workspace, path, runs)
                                             : RunNet(workspace, path, runs);
  NamedTensors outputs;
  for (const std::string& name : names) {
    // A mutex is nothing to deliver.
    if (!FLAGS_fetch.empty() || workspace.GetBlob(name).is_tensor())
      outputs.emplace_back(name, workspace.Fetch(name));
  }
  DeliverOutputs(std::move(outputs));
  return 0;
}

const Registration kRun({
    .name = "run",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Runs a net or a plan, and prints or writes its outputs.",
    .example = "doppio run mlp.pbtxt --params w.npz --input X=x.npy",
    .flags = {"input", "params", "init", "fetch", "output", "iters", "seed",
              "device", "threads", "optimize"},
    .run = Run,
});

}  // namespace
}  // namespace doppio::cli
