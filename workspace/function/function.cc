#include "doppio/workspace/function/function.h"

#include <algorithm>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/layers/model_state.h"
#include "doppio/workspace/math/call_site.h"
#include "doppio/workspace/math/traced_function.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/session.h"
#include "doppio/workspace/train/trainer.h"
#include "doppio/workspace/transform/convert.h"

namespace doppio::math {
namespace {

using layers::Model;
using layers::ModelState;
using Names = std::vector<std::string>;

// All that the body computes goes to the model.
Symbols CallIn(Model& model, const Body& body, const Symbols& arguments) {
  ModelState& state = ModelState::Of(model);
  state.is_function = true;
  const Trace::Activation activation(state);
  const Symbols results = CallUsers(body, arguments);
  state.is_function = false;
  if (results.empty()) Refuse("it returns no array");
  return results;
}

Model Traced(const Body& body, const std::vector<InputSpec>& inputs,
             const FunctionOptions& options) {
  const CallSite site(body.where(), "function");
  Model model(options.seed);
  Symbols arguments;
  for (const InputSpec& input : inputs) arguments.push_back(model.Input(input));
  const Symbols results = CallIn(model, body, arguments);
  if (!options.outputs.empty() && options.outputs.size() != results.size())
    Refuse("it returns {} arrays, but {} are named", results.size(),
           options.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    std::string name = !options.outputs.empty() ? options.outputs[i]
                       : results.size() == 1    ? "y"
                                                : fmt::format("y{}", i);
    while (ModelState::Of(model).entries.contains(name)) name += "_";
    model.Output(name, results[i]);
  }
  return model;
}

}  // namespace

struct Function::State {
  // With `takes_all`, inputs that the outputs do not need are taken too.
  State(Model shared, const FunctionOptions& options, bool takes_all)
      : model(std::move(shared)),
        outputs(takes_all || options.outputs.empty() ? model.outputs()
                                                     : options.outputs) {
    DOPPIO_ENFORCE(!outputs.empty(), "the model has no outputs");
    // The update of one state may need another.
    Names kept = outputs;
    for (size_t before = 0;
         std::exchange(before, kept.size()) != kept.size();) {
      net = model.InferenceNet(takes_all ? Names() : kept);
      for (const auto& [state, next] : model.carry()) {
        if (IsListed(net.external_input(), state) &&
            carry.emplace(state, next).second && !IsListed(kept, next))
          kept.push_back(next);
      }
    }
    ModelState& whole = ModelState::Of(model);
    for (const std::string& name : model.inputs()) {
      if (!IsListed(net.external_input(), name)) continue;
      inputs.push_back(name);
      const Symbol input = model.Find(name);
      declared.push_back(whole.EntryOf(input).role == ModelState::Role::kInput
                             ? input
                             : Symbol());
    }
    const Device* const device =
        options.device ? options.device : &model.device();
    if (carry.empty()) {
      predictor.emplace(
          model.workspace(), net,
          PredictorOptions{inputs, outputs, device, options.threads});
    } else {
      session.emplace(model.workspace(), net,
                      SessionOptions{carry, outputs, device, options.threads});
    }
  }

  Model model;
  Names inputs, outputs;
  Symbols declared;  // By input. Empty where its shape is only an example.
  std::map<std::string, std::string> carry;
  NetDef net;
  // One of these.
  std::optional<Predictor> predictor;
  std::optional<Session> session;
};

Function::Function(const Body& body, const std::vector<InputSpec>& inputs,
                   const FunctionOptions& options)
    : state_(std::make_unique<State>(Traced(body, inputs, options), options,
                                     true)) {}

Function::Function(const Model& model, const FunctionOptions& options)
    : state_(std::make_unique<State>(model.Share(), options,
                                     options.outputs.empty())) {}

Function Function::Load(const std::string& folder,
                        const FunctionOptions& options) {
  return Function(Model::Load(folder), options);
}

Function::Function(Function&&) noexcept = default;
Function& Function::operator=(Function&&) noexcept = default;
Function::~Function() = default;

const Names& Function::inputs() const { return state_->inputs; }
const Names& Function::outputs() const { return state_->outputs; }
const Model& Function::model() const { return state_->model; }
const NetDef& Function::net() const { return state_->net; }

std::vector<Tensor> Function::Run(std::span<const Tensor> inputs) const {
  const Names& names = state_->inputs;
  DOPPIO_ENFORCE(inputs.size() == names.size(),
                 "the function takes ({}), but is given {} arrays", Join(names),
                 inputs.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!state_->declared[i].empty())
      state_->declared[i].EnforceAdmits(names[i], inputs[i].type());
  }
  if (state_->predictor) return state_->predictor->Run(inputs);
  std::vector<Session::Input> named;
  for (size_t i = 0; i < names.size(); ++i)
    named.push_back({names[i], inputs[i]});
  state_->session->Run(named);
  return state_->session->TakeOutputs();
}

void Function::Reset() {
  if (state_->session) state_->session->Reset();
}

void Function::Save(const std::string& folder) const { model().Save(folder); }

void Function::ExportOnnx(const std::string& path) const {
  doppio::ExportOnnx(model().workspace(), net(), path);
}

GeneratedC Function::CompileToC(const std::string& path,
                                CompileOptions options) const {
  options.carry.insert(state_->carry.begin(), state_->carry.end());
  return CompileToFiles(model().workspace(), net(), path, std::move(options));
}

Minimum minimize(const Body& loss, const Symbols& start,
                 const MinimizeOptions& options) {
  const CallSite site(loss.where(), "minimize");
  if (options.steps < 0)
    Refuse("the number of steps must not be negative, got {}", options.steps);
  Model model;
  Symbols x;
  for (const Symbol& constant : start) {
    const Tensor& first = constant.value();
    if (!IsFloat(first.dtype()))
      Refuse("it starts from floats, got {}", first.type().ToString());
    x.push_back(model.Parameter(fmt::format("x{}", x.size()),
                                first.Cast(Widened(first.dtype()))));
  }
  const Symbols results = CallIn(model, loss, x);
  if (results.size() != 1 || results[0].rank() > 0 ||
      KindOf(results[0].dtype()) != 'f')
    Refuse("the loss must be one real scalar, but is {}",
           results.size() == 1 ? results[0].ToString() : "several arrays");
  model.Output("loss", results[0]);
  Trainer trainer(model.workspace(), model.net(),
                  {.loss = "loss",
                   .optimizer = options.optimizer,
                   .learning_rate = options.learning_rate,
                   .net = options.net});
  Minimum minimum;
  std::vector<double>& losses = minimum.losses;
  while (std::ssize(losses) < options.steps) {
    InterruptHook::Poll();
    losses.push_back(trainer.Step());
    if (options.optimizer == Optimizer::kLbfgs && losses.size() > 1 &&
        losses.back() == losses.end()[-2])
      break;
  }
  for (const Symbol& parameter : x)
    minimum.x.push_back(model.workspace().Fetch(parameter.name()));
  model.workspace().Run(model.net(), options.net);
  minimum.loss =
      model.workspace().Fetch("loss").Cast(DType::kFloat64).data<double>()[0];
  return minimum;
}

}  // namespace doppio::math
