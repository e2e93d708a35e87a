#include "doppio/workspace/transform/convert.h"

#include <set>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/plan.h"

namespace doppio {
namespace {

void AddUnknownTypes(const NetDef& net, const Registry& registry,
                     std::set<std::string>& unknown) {
  for (const OperatorDef& op : net.op()) {
    if (!registry.Find(op.type())) unknown.insert(op.type());
    for (const ArgumentDef& argument : op.arg()) {
      AddUnknownTypes(argument.n(), registry, unknown);
      for (const NetDef& inner : argument.nets())
        AddUnknownTypes(inner, registry, unknown);
    }
  }
}

}  // namespace

std::vector<std::string> ConvertModel(const std::string& path,
                                      const ConvertOptions& options,
                                      const Registry& registry) {
  const bool is_onnx = Extension(path) == ".onnx";
  const bool writes_weights = !options.weights_output.empty();
  DOPPIO_ENFORCE(is_onnx || !writes_weights,
                 "{} is for an .onnx; {} holds no weights",
                 options.weights_option, path);
  // The weights are not to be written without their net.
  DOPPIO_ENFORCE(!writes_weights || IsNetFile(options.output),
                 "the output must be a .pbtxt, .prototxt or .pb, got {}",
                 options.output);
  std::set<std::string> unknown;
  if (IsPlanFile(path)) {
    const PlanDef plan = ReadPlan(path);
    for (const NetDef& net : plan.network())
      AddUnknownTypes(net, registry, unknown);
    WritePlan(options.output, plan);
  } else {
    const auto [net, weights] =
        is_onnx ? ReadOnnx(path) : NetAndWeights{ReadNet(path)};
    DOPPIO_ENFORCE(weights.empty() || writes_weights,
                   "{} has weights; give {}, such as weights.npz", path,
                   options.weights_option);
    AddUnknownTypes(net, registry, unknown);
    if (writes_weights) WriteTensors(options.weights_output, weights);
    WriteNet(options.output, net);
  }
  return {unknown.begin(), unknown.end()};
}

}  // namespace doppio
