#include "doppio/workspace/inspect/summary.h"

#include "doppio/cli/command.h"
#include "doppio/core/error.h"
#include "doppio/workspace/inspect/input_types.h"

DEFINE_string(
    shape, "",
    "In place of data: X=1x3x28x28,label=1:int32. Of a declared input only the "
    "open extents are needed, and *=1 sets all that are left.");

namespace doppio::cli {
namespace {

int PrintSummary(const Operands& operands) {
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  const NamedTypes shapes = inspect::ParseTypes(SplitList(FLAGS_shape), net);
  const Summary summary =
      Summarize(net, workspace, shapes, OptionsFromFlags().device);
  fmt::print("{}", FLAGS_json ? summary.ToJson() : summary.ToString());
  return 0;
}

const Registration kSummary({
    .name = "summary",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Lists a net's layers, shapes, parameters and work.",
    .example = "doppio summary model.pbtxt --params w.npz --shape X=1x784",
    .flags = {"shape", "input", "params", "init", "json",
              "device: Show which layers it would run, and which the CPU."},
    .run = PrintSummary,
});

}  // namespace
}  // namespace doppio::cli
