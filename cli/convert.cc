#include <cstdio>
#include <set>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/plan.h"

namespace doppio::cli {
namespace {

void AddUnknownTypes(const NetDef& net, std::set<std::string>& unknown) {
  for (const OperatorDef& op : net.op()) {
    if (!DefaultRegistry().Find(op.type())) unknown.insert(op.type());
    for (const ArgumentDef& argument : op.arg()) {
      AddUnknownTypes(argument.n(), unknown);
      for (const NetDef& inner : argument.nets()) {
        AddUnknownTypes(inner, unknown);
      }
    }
  }
}

int Convert(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_output.empty(), "`doppio convert` needs --output");
  const std::string& path = operands[0];
  std::set<std::string> unknown;
  DOPPIO_ENFORCE(FLAGS_output_params.empty() || Extension(path) == ".onnx",
                 "--output-params is for an .onnx; {} holds no weights", path);
  CheckOutputs(path, Content::kNet);
  if (IsPlanFile(path)) {
    const PlanDef plan = ReadPlan(path);
    for (const NetDef& net : plan.network()) AddUnknownTypes(net, unknown);
    WritePlan(FLAGS_output, plan);
  } else {
    const auto [net, weights] = ReadModel(path);
    DOPPIO_ENFORCE(weights.empty() || !FLAGS_output_params.empty(),
                   "{} has weights; give --output-params, such as weights.npz",
                   path);
    AddUnknownTypes(net, unknown);
    if (!FLAGS_output_params.empty()) {
      DOPPIO_ENFORCE(IsNetFile(FLAGS_output),
                     "--output must be a .pbtxt, .prototxt or .pb, got {}",
                     FLAGS_output);
      WriteTensors(FLAGS_output_params, weights);
    }
    WriteNet(FLAGS_output, net);
  }
  // Text is where such a net can be mended, so this is no error.
  if (!unknown.empty()) {
    fmt::print(stderr,
               "doppio: {} is written, but needs operators that Doppio lacks: "
               "{}\n",
               FLAGS_output, Printable(Join({unknown.begin(), unknown.end()})));
  }
  return 0;
}

const Registration kConvert({
    .name = "convert",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Writes a net, a plan or an ONNX model as text or binary.",
    .example = "doppio convert predict_net.pb --output predict_net.pbtxt",
    .flags = {"output: A .pbtxt or .prototxt for text, or a .pb.",
              "output_params"},
    .run = Convert,
});

}  // namespace
}  // namespace doppio::cli
