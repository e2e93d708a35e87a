#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/net.h"

namespace doppio::cli {
namespace {

int RunNet(const Operands& operands) {
  const int64_t runs = WasGiven("iters") ? FLAGS_iters : 1;
  DOPPIO_ENFORCE(runs > 0, "--iters must be at least 1, got {}", runs);
  const NetDef def = ReadNet(operands[0]);
  NetOptions options = OptionsFromFlags();
  options.outputs = OutputNames(def);
  Workspace workspace;
  FeedFromFlags(workspace);
  Net net(workspace, def, options);
  for (int64_t i = 0; i < runs; ++i) net.Run();
  DeliverOutputs(workspace, options.outputs);
  return 0;
}

const Registration kRun({
    .name = "run",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Runs a net, and prints or writes its outputs.",
    .example = "doppio run mlp.pbtxt --params w.npz --input X=x.npy",
    .flags = {"input", "params", "init", "fetch", "output", "iters", "seed",
              "device", "threads", "optimize"},
    .run = RunNet,
});

}  // namespace
}  // namespace doppio::cli
