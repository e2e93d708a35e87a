#include "doppio/workspace/load.h"

#include <dlfcn.h>

#include <climits>
#include <filesystem>
#include <memory>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/net_inputs.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/predictor.h"

namespace doppio {
namespace {

// It may read the workspace, but writes to a child.
NamedTensors WeightsMadeBy(NetDef init, const Workspace& workspace) {
  init.clear_external_output();
  Workspace child(&workspace);
  child.Run(init, {.threads = 1});
  NamedTensors weights;
  for (const std::string& name : child.Names()) {
    const Blob* blob = child.FindBlob(name);
    if (blob == workspace.FindBlob(name) || !blob->is_tensor()) continue;
    weights.emplace_back(name,
                         std::move(child.MutableBlob(name).mutable_tensor()));
  }
  return weights;
}

// `source` names the weights in errors.
NetDef Feed(NetAndWeights model, NamedTensors weights, std::string_view source,
            Workspace& workspace) {
  EnforceTakesWeights(model, weights);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights) names.push_back(name);
  NetInputs inputs;
  inputs.Add(model.net);
  InContext(source, [&] { inputs.EnforceTakesAny(names); });
  for (NamedTensors* list : {&model.weights, &weights}) {
    for (auto& [name, tensor] : *list) {
      // From a checkpoint, only the weights count.
      if (!name.starts_with("doppio/"))
        workspace.FeedParameter(name, std::move(tensor));
    }
  }
  return std::move(model.net);
}

// The tag of an ONNX file's first field, and that of a binary net's operators.
// Text holds neither.
constexpr char kIrVersionTag = 1 << 3;
constexpr char kOperatorTag = 2 << 3 | 2;

NetDef ParseTextOrBinary(std::string_view bytes) {
  NetDef net;
  if (bytes.find(kOperatorTag) == std::string_view::npos) {
    net = ParseNet(bytes);
  } else {
    DOPPIO_ENFORCE(
        bytes.size() <= INT_MAX &&
            net.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
        "these {} bytes are in no format that Doppio reads, or are cut short",
        bytes.size());
  }
  DOPPIO_ENFORCE(net.op_size() > 0, "the net has no operators");
  return net;
}

NamedTensors ParseWeights(std::string_view bytes, const Workspace& workspace) {
  if (bytes.empty()) return {};
  // The upper half of the header's length, and the start of its JSON.
  constexpr std::string_view kSafetensorsMark("\0\0\0\0{", 5);
  if (bytes.size() > 4 && bytes.substr(4).starts_with(kSafetensorsMark))
    return io::ParseSafetensors(bytes);
  if (bytes.starts_with("PK")) return io::ParseNpz(bytes);
  return WeightsMadeBy(ParseTextOrBinary(bytes), workspace);
}

}  // namespace

NetDef LoadModel(Workspace& workspace, const std::string& net_path,
                 const std::string& weights_path) {
  NetAndWeights model = Extension(net_path) == ".onnx"
                            ? ReadOnnx(net_path)
                            : NetAndWeights{ReadNet(net_path)};
  NamedTensors weights;
  if (IsNetFile(weights_path)) {
    NetDef init = ReadNet(weights_path);
    weights = InContext(weights_path, [&] {
      return WeightsMadeBy(std::move(init), workspace);
    });
  } else if (!weights_path.empty()) {
    weights = ReadTensors(weights_path);
  }
  return Feed(std::move(model), std::move(weights), weights_path, workspace);
}

NetDef LoadModelFromBytes(Workspace& workspace, std::string_view net,
                          std::string_view weights) {
  NetAndWeights model = net.starts_with(kIrVersionTag)
                            ? ParseOnnx(net)
                            : NetAndWeights{ParseTextOrBinary(net)};
  return Feed(
      std::move(model),
      InContext("weights", [&] { return ParseWeights(weights, workspace); }),
      "weights", workspace);
}

void LoadPlugin(const std::string& path, Registry& registry) {
  // A bare name would be looked for among the system's libraries.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  DOPPIO_ENFORCE(library, "cannot load the plugin: {}", dlerror());
  void* entry = dlsym(library, "DoppioRegister");
  DOPPIO_ENFORCE(entry,
                 "{} lacks extern \"C\" void DoppioRegister(doppio::Registry&)",
                 path);
  InContext(path,
            [&] { reinterpret_cast<void (*)(Registry&)>(entry)(registry); });
}

// These two are here so that a program that does not call them links neither
// the ONNX importer nor every operator.

Predictor Predictor::FromFiles(const std::string& net_path,
                               const std::string& weights_path,
                               const PredictorOptions& options) {
  auto weights = std::make_unique<Workspace>();
  const NetDef net = LoadModel(*weights, net_path, weights_path);
  return {std::move(weights), net, options};
}

Predictor Predictor::FromBytes(std::string_view net, std::string_view weights,
                               const PredictorOptions& options) {
  auto workspace = std::make_unique<Workspace>();
  const NetDef def = LoadModelFromBytes(*workspace, net, weights);
  return {std::move(workspace), def, options};
}

}  // namespace doppio
