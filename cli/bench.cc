#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/benchmark.h"
#include "doppio/workspace/inspect/input_types.h"

DECLARE_string(shape);
DEFINE_bool(profile, false, "Show each step's time, GFLOP/s and GB/s.");
DEFINE_string(trace, "",
              "Write the steps to a .json in Chrome's trace format.");

namespace doppio::cli {
namespace {

int Bench(const Operands& operands) {
  DOPPIO_ENFORCE(!WasGiven("iters") || FLAGS_iters > 0,
                 "--iters must be at least 1, got {}", FLAGS_iters);
  CheckOutputs(operands[0], Content::kOther);
  Workspace workspace;
  const NetDef net = InferenceByDefault(
      LoadModel(workspace, operands[0], LoadOptionsFromFlags()));
  BenchmarkOptions options = {.inputs = FedInputs(workspace),
                              .runs = FLAGS_iters,
                              .profile = FLAGS_profile || !FLAGS_trace.empty(),
                              .net = OptionsFromFlags()};
  for (std::string& name : inspect::FeedStandIns(
           workspace, net, inspect::ParseTypes(SplitList(FLAGS_shape), net)))
    options.inputs.push_back(std::move(name));
  options.net.outputs = OutputNames(net);
  Timing timing = Benchmark(workspace, net, options);
  if (!FLAGS_trace.empty()) WriteFile(FLAGS_trace, {TimingAsTrace(timing)});
  if (!FLAGS_profile) timing.steps.clear();
  fmt::print("{}", FLAGS_json ? TimingAsJson(timing) : TimingAsText(timing));
  return 0;
}

const Registration kBench({
    .name = "bench",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Times a net's runs, after a warm-up.",
    .example =
        "doppio bench mlp.pbtxt --params w.npz --input X=x.npy --profile",
    .flags = {"input: Blobs that count as new on every run: a.npz,X=x.npy.",
              "shape", "params", "init", "fetch",
              "iters: How many runs, if not half a second's worth.", "profile",
              "trace", "json", "seed", "device", "threads", "optimize"},
    .run = Bench,
});

}  // namespace
}  // namespace doppio::cli
