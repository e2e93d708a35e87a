#include "doppio/workspace/transform/convert.h"

#include <algorithm>
#include <cstdio>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/plan.h"

DECLARE_string(shape);

namespace doppio::cli {
namespace {

// Those of --shape, and then those of --input that the net does not declare.
std::vector<ExportInput> InputsToExport(const Workspace& workspace,
                                        const NetDef& net) {
  std::vector<ExportInput> inputs;
  for (const std::string& item : SplitList(FLAGS_shape))
    inputs.push_back(ParseExportInput(item));
  const std::vector<std::string> read = BlobsRead(net);
  for (const std::string& name : FedInputs(workspace)) {
    if (std::ranges::count(read, name) == 0 ||
        std::ranges::count(inputs, name, &ExportInput::name) > 0 ||
        std::ranges::count(net.declaration(), name, &Declaration::name) > 0)
      continue;
    const Shape& shape = workspace.Get(name).shape();
    inputs.push_back({.name = name, .extents = {shape.begin(), shape.end()}});
  }
  return inputs;
}

int ConvertToOnnx(const std::string& path) {
  DOPPIO_ENFORCE(FLAGS_output_params.empty(),
                 "an .onnx holds its weights, so it takes no --output-params");
  DOPPIO_ENFORCE(Extension(path) == ".onnx" || !IsPlanFile(path),
                 "{} is a plan, and only a net can be exported", path);
  CheckOutputs(path, Content::kModel);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, path, LoadOptionsFromFlags());
  ExportOnnx(
      workspace, net, FLAGS_output,
      {.outputs = OutputNames(net), .inputs = InputsToExport(workspace, net)});
  return 0;
}

int Convert(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_output.empty(), "`doppio convert` needs --output");
  if (Extension(FLAGS_output) == ".onnx") return ConvertToOnnx(operands[0]);
  for (const char* flag : {"params", "init", "input", "shape", "fetch", "seed"})
    DOPPIO_ENFORCE(!WasGiven(flag), "--{} is for an --output that is an .onnx",
                   flag);
  CheckOutputs(operands[0], Content::kNet);
  const std::vector<std::string> unknown =
      ConvertModel(operands[0], {.output = FLAGS_output,
                                 .weights_output = FLAGS_output_params,
                                 .weights_option = "--output-params"});
  if (!unknown.empty()) {
    fmt::print(stderr,
               "doppio: {} is written, but needs operators that Doppio lacks: "
               "{}\n",
               FLAGS_output, Printable(Join(unknown)));
  }
  return 0;
}

const Registration kConvert({
    .name = "convert",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Writes a net as text, as binary, or as an ONNX model.",
    .example = "doppio convert predict_net.pb --output predict_net.pbtxt",
    .flags =
        {"output: A .pbtxt or .prototxt for text, a .pb, or an .onnx.",
         "output_params", "params", "init", "seed",
         "shape: An .onnx's inputs, with ? if open: x=?x784,ids=?x?:int64.",
         "input: Inputs of an .onnx, by example: a.npz,X=x.npy.", "fetch"},
    .run = Convert,
});

}  // namespace
}  // namespace doppio::cli
