#include "doppio/workspace/layers/model.h"

#include <algorithm>

#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/layers/model_state.h"
#include "doppio/workspace/math/call_site.h"
#include "doppio/workspace/math/functions.h"

namespace doppio::layers {
using Role = ModelState::Role;

Model::Model(std::shared_ptr<ModelState> state) : Scope(std::move(state)) {}

Model::Model(int64_t seed, DType dtype)
    : Scope(std::make_shared<ModelState>()) {
  DOPPIO_ENFORCE(dtype == DType::kFloat32 || dtype == DType::kFloat64,
                 "a model's weights are float32 or float64, not {}", dtype);
  state_->dtype = dtype;
  state_->workspace.Seed(seed);
}

Model Model::Share() const { return Model(state_); }

Symbol Model::Input(const std::string& name, const Extents& shape) {
  return Input(name, shape, dtype());
}

Symbol Model::Input(const std::string& name, const Extents& shape,
                    DType dtype) {
  return state_->AddInput({name, shape, dtype},
                          /*is_example=*/std::ranges::count(shape, kOpen) == 0);
}

Symbol Model::Input(const InputSpec& spec) {
  return state_->AddInput(spec, false);
}

Symbol Model::Parameter(const std::string& name, const Tensor& value) {
  DOPPIO_ENFORCE(IsFloat(value.dtype()),
                 "only floats can be trained, but \"{}\" is {}", name,
                 value.type().ToString());
  return state_->AddWeights(name, value, Role::kParameter);
}

Symbol Model::Constant(const std::string& name, const Tensor& value) {
  return state_->AddWeights(name, value, Role::kConstant);
}

Symbol Model::State(const std::string& name, const Tensor& first,
                    const std::optional<Extents>& extents) {
  DOPPIO_ENFORCE(state_->calls.empty(), "a layer cannot add a state");
  return state_->AddWeights(name, first, Role::kState, extents);
}

void Model::Update(const Symbol& state, const Symbol& next) {
  const std::string name = NameOf(state);
  DOPPIO_ENFORCE(state_->EntryOf(state).role == Role::kState,
                 "\"{}\" is not a state", name);
  DOPPIO_ENFORCE(!carry().contains(name),
                 "the state \"{}\" has an update already", name);
  const math::CallSite site{std::string()};
  const Symbol value =
      math::TypeOf(next).is_weak ? math::astype(next, state.dtype()) : next;
  DOPPIO_ENFORCE(value.dtype() == state.dtype() &&
                     math::MayMatch(value.extents(), state.extents()),
                 "the state \"{}\" is {}, but its update is {}", name,
                 state.ToString(), value.ToString());
  state_->AddOutput(value, ModelState::NextOf(name));
  state_->carry[name] = ModelState::NextOf(name);
}

void Model::Output(const std::string& name, const Symbol& value) {
  state_->AddOutput(value, name);
  state_->output_names.push_back(name);
}

Symbol Model::Find(const std::string& name) const { return state_->Find(name); }
std::string Model::NameOf(const Symbol& symbol) const {
  return state_->graph.names[state_->EntryOf(symbol).value.id];
}
const NetDef& Model::net() const { return state_->WholeNet(); }
const NetDef& Model::init_net() const { return state_->init; }
const std::vector<std::string>& Model::inputs() const {
  return state_->input_names;
}
const std::vector<std::string>& Model::outputs() const {
  return state_->output_names;
}
const std::map<std::string, std::string>& Model::carry() const {
  return state_->carry;
}
Workspace& Model::workspace() { return state_->workspace; }
const Workspace& Model::workspace() const { return state_->workspace; }
const Device& Model::device() const { return *state_->device; }

NetDef Model::TrainingNet(const std::vector<std::string>& outputs) const {
  for (const std::string& name : outputs) Find(name);
  return state_->NetFor(outputs);
}

NetDef Model::InferenceNet(const std::vector<std::string>& outputs) const {
  return InferenceForm(outputs.empty() ? net() : TrainingNet(outputs));
}

Tensor Model::Predict(const std::string& output,
                      const NamedTensors& inputs) const {
  const NetDef def = InferenceNet({output});
  // Else it would find the last batch of training in the model's workspace.
  for (const std::string& name : def.external_input()) {
    DOPPIO_ENFORCE(
        state_->entries.at(name).role == Role::kState ||
            std::ranges::count(inputs, name, &NamedTensors::value_type::first),
        "\"{}\" needs the input \"{}\"", output, name);
  }
  Workspace child(&state_->workspace);
  for (const auto& [name, tensor] : inputs) {
    const Symbol input = Find(name);
    const Role role = state_->EntryOf(input).role;
    DOPPIO_ENFORCE(
        role == Role::kInput || role == Role::kExample || role == Role::kState,
        "\"{}\" is not an input of the model", name);
    if (role != Role::kExample) input.EnforceAdmits(name, tensor.type());
    child.Feed(name, tensor);
  }
  child.Run(def, {.device = &device()});
  return child.Fetch(output);
}

Summary Model::Summarize(const NamedTypes& inputs) const {
  // Given inputs may be ones that no output needs.
  const NetDef shown = outputs().empty() || !inputs.empty()
                           ? net()
                           : TrainingNet(state_->Results());
  NamedTypes types = inputs;
  types.merge(state_->StandIns(shown));
  return doppio::Summarize(shown, state_->workspace, types);
}

Model Model::CopyTo(const Device& device) const {
  Model copy;
  copy.state_->device = &device;
  copy.workspace().Feed(kRandomStateBlob,
                        state_->workspace.Fetch(kRandomStateBlob));
  copy.state_->Restore(net(), init_net(), state_->workspace);
  copy.state_->dtype = dtype();
  return copy;
}

void Model::Save(const std::string& folder) const {
  // It keeps the weights that nothing reads yet too.
  state_->Save(folder, net(), InferenceNet(state_->Results()),
               state_->weight_names);
}

Model Model::Load(const std::string& folder) {
  const NetDef net = ReadNet(folder + "/net.pbtxt");
  Workspace weights;
  for (auto& [name, tensor] : ReadTensors(folder + "/weights.npz"))
    weights.Feed(name, std::move(tensor));
  // A net file has at least one operator, so with nothing to fill there is
  // none.
  const NetDef init = std::ssize(weights.Names()) <= net.weight_size()
                          ? NetDef()
                          : ReadNet(folder + "/init.pbtxt");
  Model model;
  InContext(folder, [&] { model.state_->Restore(net, init, weights); });
  return model;
}

}  // namespace doppio::layers

namespace doppio::math {
namespace {

layers::ModelState& ModelOf(const Symbol& symbol) {
  Trace* const trace = symbol.data().trace.get();
  DOPPIO_ENFORCE(trace && trace->model() == trace,
                 "the symbol is not one of a Model's own");
  return static_cast<layers::ModelState&>(*trace);
}

}  // namespace

std::string Symbol::name() const {
  layers::ModelState& model = ModelOf(*this);
  return model.graph.names[model.ValueOf(*this).id];
}

std::vector<Summary::Row> Symbol::Annotations() const {
  std::vector<Summary::Row> rows = Summarize().layers;
  // Only a layer's type has its element type: Dense<float>.
  std::erase_if(
      rows, [](const Summary::Row& row) { return !row.type.ends_with('>'); });
  return rows;
}

Summary Symbol::Summarize() const {
  const layers::ModelState& model = ModelOf(*this);
  const NetDef net = model.NetFor({name()});
  return doppio::Summarize(net, model.workspace, model.StandIns(net));
}

}  // namespace doppio::math
