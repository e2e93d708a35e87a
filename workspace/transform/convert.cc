#include "doppio/workspace/transform/convert.h"

#include <algorithm>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/export/model.h"
#include "doppio/workspace/inspect/input_types.h"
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

bool HoldsWeights(const Workspace& workspace, const std::string& name) {
  const Blob* const blob = workspace.FindBlob(name);
  return blob && blob->is_parameter();
}

exporter::InputPort PortOf(const std::string& name, const TensorType& type) {
  return {name, type.dtype, {type.shape.begin(), type.shape.end()}};
}

// The inputs that the net itself describes, in its order.
std::vector<exporter::InputPort> DeclaredPorts(const Workspace& workspace,
                                               const NetDef& net) {
  const NamedTypes whole = inspect::DeclaredInputs(net);
  std::vector<exporter::InputPort> ports;
  for (const std::string& name : net.external_input()) {
    if (HoldsWeights(workspace, name)) continue;
    const auto declared =
        std::ranges::find(net.declaration(), name, &Declaration::name);
    if (whole.contains(name)) {
      ports.push_back(PortOf(name, whole.at(name)));
    } else if (declared != net.declaration().end()) {
      ports.push_back(
          {name, {}, {declared->dims().begin(), declared->dims().end()}});
      if (declared->has_data_type())
        ports.back().dtype = FromDataType(declared->data_type());
    }
  }
  return ports;
}

std::vector<exporter::InputPort> InputPorts(const Workspace& workspace,
                                            const NetDef& net,
                                            const ExportOptions& options) {
  std::vector<exporter::InputPort> ports = DeclaredPorts(workspace, net);
  std::vector<std::string> read = BlobsRead(net);
  read.insert(read.end(), net.external_input().begin(),
              net.external_input().end());
  std::set<std::string> given;
  for (const auto& [name, dtype, extents] : options.inputs) {
    DOPPIO_ENFORCE(std::ranges::count(read, name) > 0,
                   "the net has no input \"{}\"{}", name,
                   Suggestion(name, read));
    DOPPIO_ENFORCE(given.insert(name).second, "\"{}\" is given two shapes",
                   name);
    DOPPIO_ENFORCE(
        std::ssize(extents) <= Shape::kMaxRank &&
            std::ranges::all_of(extents, [](int64_t n) { return n >= -1; }),
        "\"{}\" must have at most {} extents, each -1 or more", name,
        Shape::kMaxRank);
    auto port = std::ranges::find(ports, name, &exporter::InputPort::name);
    const bool is_declared = port != ports.end();
    if (!is_declared) port = ports.insert(port, {name, {}, {}});
    DOPPIO_ENFORCE(!is_declared || port->extents.size() == extents.size(),
                   "the net declares \"{}\" as {}; give all its extents", name,
                   OpenExtentsAsText(port->extents));
    port->extents = extents;
    if (dtype) port->dtype = dtype;
    if (!port->dtype && workspace.Has(name))
      port->dtype = workspace.GetBlob(name).type().dtype;
  }
  if (!ports.empty()) return ports;
  for (const std::string& name : read) {
    if (workspace.Has(name) && !HoldsWeights(workspace, name))
      ports.push_back(PortOf(name, workspace.GetBlob(name).type()));
  }
  return ports;
}

}  // namespace

ExportInput ParseExportInput(const std::string& text) {
  // ParseTypes wants a number for each extent, so it reads the text twice.
  const size_t equals = std::min(text.rfind('='), text.size());
  const auto parsed = [&](char open) {
    std::string closed = text;
    std::replace(closed.begin() + equals, closed.end(), '?', open);
    try {
      const NamedTypes types = inspect::ParseTypes({closed});
      DOPPIO_ENFORCE(!types.empty(), "an export takes each input by its name");
      return types.begin()->second;
    } catch (const Error& error) {
      Fail("{}: {}", text, error.cause());
    }
  };
  const TensorType low = parsed('0'), high = parsed('1');
  ExportInput input = {text.substr(0, equals)};
  if (text.find(':', equals) != std::string::npos) input.dtype = low.dtype;
  for (int axis = 0; axis < low.shape.rank(); ++axis) {
    const bool is_open = low.shape[axis] != high.shape[axis];
    DOPPIO_ENFORCE(!is_open || high.shape[axis] == 1,
                   "{}: an extent is a number or \"?\"", text);
    input.extents.push_back(is_open ? -1 : low.shape[axis]);
  }
  return input;
}

std::string ExportOnnxBytes(const Workspace& workspace, const NetDef& net,
                            const ExportOptions& options) {
  const std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(net) : options.outputs;
  DOPPIO_ENFORCE(!outputs.empty(), "the net has no outputs to export");
  onnx::file::Model model = exporter::WriteModel(
      workspace, net, InputPorts(workspace, net, options), outputs);
  std::set<std::string> keys;
  for (const auto& [key, value] : options.metadata) {
    DOPPIO_ENFORCE(keys.insert(key).second, "the metadata has \"{}\" twice",
                   key);
    onnx::file::Entry& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  const size_t bytes = model.ByteSizeLong();
  DOPPIO_ENFORCE(
      bytes <= INT32_MAX,
      "the model takes {} bytes, and an ONNX file holds 2 GB at most", bytes);
  return model.SerializeAsString();
}

void ExportOnnx(const Workspace& workspace, const NetDef& net,
                const std::string& path, const ExportOptions& options) {
  WriteFile(path, {ExportOnnxBytes(workspace, net, options)});
}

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
