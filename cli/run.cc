#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/plan.h"

namespace doppio::cli {
namespace {

// Each returns the names of the outputs.

std::vector<std::string> RunNet(Workspace& workspace, NetAndWeights model,
                                int64_t runs) {
  model.net = InferenceByDefault(model.net);
  NetOptions options = OptionsFromFlags();
  options.outputs = OutputNames(model.net);
  FeedFromFlags(workspace, &model);
  Net net(workspace, model.net, options);
  for (int64_t i = 0; i < runs; ++i) net.Run();
  return options.outputs;
}

std::vector<std::string> RunSteps(Workspace& workspace, const PlanDef& plan,
                                  int64_t runs) {
  FeedFromFlags(workspace, plan);
  for (int64_t i = 0; i < runs; ++i)
    RunPlan(workspace, plan, OptionsFromFlags());
  if (!FLAGS_fetch.empty()) return SplitList(FLAGS_fetch);
  std::vector<std::string> outputs;
  for (const NetDef& net : plan.network()) {
    for (const std::string& name : net.external_output()) {
      if (workspace.Has(name)) outputs.push_back(name);
    }
  }
  return outputs;
}

int Run(const Operands& operands) {
  const int64_t runs = WasGiven("iters") ? FLAGS_iters : 1;
  DOPPIO_ENFORCE(runs > 0, "--iters must be at least 1, got {}", runs);
  const std::string& path = operands[0];
  CheckOutputs(path, Content::kResults);
  Workspace workspace;
  std::vector<std::string> outputs =
      IsPlanFile(path)
          ? RunSteps(workspace, InferenceByDefault(ReadPlan(path)), runs)
          : RunNet(workspace, ReadModel(path), runs);
  // A mutex is nothing to deliver.
  if (FLAGS_fetch.empty()) {
    std::erase_if(outputs, [&](const std::string& name) {
      const Blob* blob = workspace.FindBlob(name);
      return blob && !blob->is_tensor();
    });
  }
  DeliverOutputs(workspace, outputs);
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
