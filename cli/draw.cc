#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/inspect/summary.h"

DECLARE_string(shape);

namespace doppio::cli {
namespace {

int DrawNet(const Operands& operands) {
  CheckOutputs(operands[0], Content::kOther);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  const NamedTypes shapes = inspect::ParseTypes(SplitList(FLAGS_shape), net);
  const std::string drawing = NetAsDot(net, workspace, shapes);
  if (FLAGS_output.empty()) {
    fmt::print("{}", drawing);
  } else {
    WriteDrawing(FLAGS_output, drawing);
  }
  return 0;
}

const Registration kDraw({
    .name = "draw",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Draws a net with Graphviz.",
    .example = "doppio draw model.pbtxt --params w.npz --shape X=1x784 "
               "--output model.svg",
    .flags = {"shape", "input", "params", "init",
              "output: A .dot or .svg file. By default DOT is printed."},
    .run = DrawNet,
});

}  // namespace
}  // namespace doppio::cli
