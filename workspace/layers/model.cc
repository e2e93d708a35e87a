#include "doppio/workspace/layers/model.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/layers/model_state.h"

namespace doppio::layers {
namespace {

using Role = ModelState::Role;

// Builds an empty model up again, which checks that the three fit together.
void Restore(ModelState& model, const NetDef& net, const NetDef& init,
             const Workspace& weights) {
  model.graph = ToGraph(net, model.workspace.registry());
  // The model gives inputs and weights values of its own.
  model.graph.fed = {};
  std::vector<Node> nodes = std::exchange(model.graph.nodes, {});
  const NamedTypes inputs = inspect::DeclaredInputs(net);
  for (const std::string& name : net.external_input()) {
    DOPPIO_ENFORCE(inputs.contains(name),
                   "the net gives its input \"{}\" no shape", name);
    model.AddInput(name, inputs.at(name));
  }
  for (const OperatorDef& fill : init.op()) {
    DOPPIO_ENFORCE(fill.output_size() == 1 && !fill.output(0).empty(),
                   "each operator of the init net must make one blob");
    const TensorType type = model.TypeOfFill(fill);
    const Tensor& stored = weights.Get(fill.output(0));
    Tensor widened;
    const Tensor& tensor =
        stored.dtype() != type.dtype && Widened(stored.dtype()) == type.dtype
            ? widened = stored.To(HostMemory()).Cast(type.dtype)
            : stored;
    DOPPIO_ENFORCE(tensor.type() == type, "\"{}\" must be {}, but is {}",
                   fill.output(0), type.ToString(), tensor.type().ToString());
    model.AddWeights(fill, tensor);
    if (type.dtype == DType::kFloat64) model.dtype = type.dtype;
  }
  for (Node& node : nodes) model.AddNode(std::move(node));
  for (const OperatorDef& def : net.op()) {
    const std::string type = inspect::LayerType(def);
    if (type.empty()) continue;
    model.dtype =
        type.ends_with("<double>") ? DType::kFloat64 : DType::kFloat32;
    for (size_t end = 0; end != std::string::npos;) {
      end = def.name().find('/', end + 1);
      model.paths.insert(def.name().substr(0, end));
    }
  }
  for (const std::string& name : net.external_output())
    model.AddOutput(model.Find(name), name);
}

}  // namespace

Model::Model(int64_t seed, DType dtype)
    : Scope(std::make_shared<ModelState>()) {
  DOPPIO_ENFORCE(dtype == DType::kFloat32 || dtype == DType::kFloat64,
                 "a model's weights are float32 or float64, not {}", dtype);
  state_->dtype = dtype;
  state_->workspace.Seed(seed);
}

Symbol Model::Input(const std::string& name, const Shape& shape) {
  return Input(name, shape, dtype());
}

Symbol Model::Input(const std::string& name, const Shape& shape, DType dtype) {
  DOPPIO_ENFORCE(state_->calls.empty(), "a layer cannot add an input");
  return state_->AddInput(name, {dtype, shape});
}

void Model::Output(const std::string& name, const Symbol& value) {
  ModelState& model = *state_;
  DOPPIO_ENFORCE(model.calls.empty(), "a layer cannot add an output");
  model.EnforceFree(name);
  const bool has_own_name = model.EntryOf(value).role != Role::kComputed;
  model.AddOutput(has_own_name ? Op("Copy", {value}) : value, name);
}

Symbol Model::Find(const std::string& name) const { return state_->Find(name); }
const NetDef& Model::net() const { return state_->WholeNet(); }
const NetDef& Model::init_net() const { return state_->init; }
Workspace& Model::workspace() { return state_->workspace; }
const Device& Model::device() const { return *state_->device; }

NetDef Model::InferenceNet(const std::vector<std::string>& outputs) const {
  for (const std::string& name : outputs) Find(name);
  return InferenceForm(outputs.empty() ? net() : state_->NetFor(outputs));
}

Tensor Model::Predict(const std::string& output,
                      const NamedTensors& inputs) const {
  const NetDef def = InferenceNet({output});
  // Else it would find the last batch of training in the model's workspace.
  for (const std::string& name : def.external_input()) {
    DOPPIO_ENFORCE(
        std::ranges::count(inputs, name, &NamedTensors::value_type::first),
        "\"{}\" needs the input \"{}\"", output, name);
  }
  Workspace child(&state_->workspace);
  for (const auto& [name, tensor] : inputs) {
    DOPPIO_ENFORCE(state_->EntryOf(Find(name)).role == Role::kInput,
                   "\"{}\" is not an input of the model", name);
    child.Feed(name, tensor);
  }
  child.Run(def, {.device = &device()});
  return child.Fetch(output);
}

Summary Model::Summarize(const NamedTypes& inputs) const {
  NamedTypes types = inputs;
  types.merge(inspect::DeclaredInputs(net()));
  return doppio::Summarize(net(), state_->workspace, types);
}

Model Model::CopyTo(const Device& device) const {
  Model copy;
  copy.state_->device = &device;
  copy.workspace().Feed(kRandomStateBlob,
                        state_->workspace.Fetch(kRandomStateBlob));
  Restore(*copy.state_, net(), init_net(), state_->workspace);
  copy.state_->dtype = dtype();
  return copy;
}

void Model::Save(const std::string& folder) const {
  DOPPIO_ENFORCE(net().op_size() > 0, "the model has no operators to save");
  NamedTensors weights;
  for (const OperatorDef& fill : init_net().op())
    weights.emplace_back(fill.output(0),
                         state_->workspace.Fetch(fill.output(0)));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  DOPPIO_ENFORCE(!error, "cannot make the folder {}: {}", folder,
                 error.message());
  WriteTensors(folder + "/weights.npz", weights);
  if (!weights.empty()) WriteNet(folder + "/init.pbtxt", init_net());
  WriteNet(folder + "/inference.pbtxt", InferenceNet());
  WriteNet(folder + "/net.pbtxt", net());
}

Model Model::Load(const std::string& folder) {
  const NetDef net = ReadNet(folder + "/net.pbtxt");
  Workspace weights;
  for (auto& [name, tensor] : ReadTensors(folder + "/weights.npz"))
    weights.Feed(name, std::move(tensor));
  // A net file has at least one operator, so with no weights there is none.
  const NetDef init =
      weights.Names().empty() ? NetDef() : ReadNet(folder + "/init.pbtxt");
  Model model;
  InContext(folder, [&] { Restore(*model.state_, net, init, weights); });
  return model;
}

}  // namespace doppio::layers
