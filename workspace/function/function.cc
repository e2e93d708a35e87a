#include "doppio/workspace/function/function.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <utility>

#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/inference_form.h"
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
  state.is_traced = true;
  const Trace::Activation activation(state);
  const Symbols results = CallUsers(body, arguments);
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
  // It also takes the inputs `unneeded`, though no output needs them.
  State(Model shared, const Names& wanted, const Names& unneeded,
        const FunctionOptions& options)
      : model(std::move(shared)),
        outputs(wanted.empty() ? model.outputs() : wanted),
        own(&model.workspace()) {
    DOPPIO_ENFORCE(!outputs.empty(), "the model has no outputs");
    ModelState& whole = ModelState::Of(model);
    for (const std::string& name : outputs) model.Find(name);
    Tensor random = own.Fetch(kRandomStateBlob);
    random.data<int64_t>()[1] += whole.num_functions++ << 32;
    own.Feed(kRandomStateBlob, std::move(random));
    // The update of one state may need another.
    Names kept = outputs;
    for (size_t before = 0;
         std::exchange(before, kept.size()) != kept.size();) {
      net = InferenceForm(whole.NetFor(kept, unneeded));
      for (const auto& [state, next] : model.carry()) {
        if (IsListed(net.external_input(), state) &&
            carry.emplace(state, next).second && !IsListed(kept, next))
          kept.push_back(next);
      }
    }
    for (const std::string& name : model.inputs()) {
      if (!IsListed(net.external_input(), name)) continue;
      inputs.push_back(name);
      const Symbol input = model.Find(name);
      declared.push_back(whole.EntryOf(input).role == ModelState::Role::kInput
                             ? input
                             : Symbol());
    }
    device = options.device ? options.device : &model.device();
    threads = options.threads;
    if (!carry.empty())
      session.emplace(own, net,
                      SessionOptions{carry, outputs, device, threads});
  }

  // A function that is only saved or exported never needs one.
  const Predictor& predictor() {
    if (is_made) return *made;
    const std::scoped_lock lock(mutex);
    if (!made)
      made.emplace(own, net,
                   PredictorOptions{inputs, outputs, device, threads});
    is_made = true;
    return *made;
  }

  Model model;
  Names inputs, outputs;
  // The weights, and random numbers that no other function draws.
  Workspace own;
  Symbols declared;  // By input. Empty where its shape is only an example.
  std::map<std::string, std::string> carry;
  NetDef net;
  const Device* device;
  int threads;
  std::optional<Session> session;  // If it carries a state.
  std::mutex mutex;
  std::optional<Predictor> made;
  std::atomic<bool> is_made = false;  // So that later calls take no lock.
};

Function::Function(const Body& body, const std::vector<InputSpec>& inputs,
                   const FunctionOptions& options) {
  const Model model = Traced(body, inputs, options);
  state_ =
      std::make_unique<State>(model.Share(), Names(), model.inputs(), options);
}

Function::Function(const Model& model, const FunctionOptions& options)
    : state_(std::make_unique<State>(model.Share(), options.outputs, Names(),
                                     options)) {}

Function::Function(std::unique_ptr<State> state) : state_(std::move(state)) {}

Function Function::Load(const std::string& folder,
                        const FunctionOptions& options) {
  Model model = Model::Load(folder);
  const NetDef saved =
      options.outputs.empty() ? ReadNet(folder + "/inference.pbtxt") : NetDef();
  Names inputs = model.inputs();
  std::erase_if(inputs, [&](const std::string& name) {
    return !IsListed(saved.external_input(), name);
  });
  return Function(std::make_unique<State>(std::move(model), options.outputs,
                                          inputs, options));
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
  if (!state_->session) return state_->predictor().Run(inputs);
  std::vector<Session::Input> named;
  for (size_t i = 0; i < names.size(); ++i)
    named.push_back({names[i], inputs[i]});
  state_->session->Run(named);
  return state_->session->TakeOutputs();
}

void Function::Reset() {
  if (state_->session) state_->session->Reset();
}

void Function::Save(const std::string& folder) const {
  const ModelState& whole = ModelState::Of(model());
  const Names results(net().external_output().begin(),
                      net().external_output().end());
  whole.Save(folder, whole.NetFor(results, inputs()), net(), {});
}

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
    const DType dtype =
        IsFloat(first.dtype()) ? Widened(first.dtype()) : DType::kFloat64;
    x.push_back(
        model.Parameter(fmt::format("x{}", x.size()), first.Cast(dtype)));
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
  Minimum minimum = {.loss = INFINITY};
  // Other optimizers than L-BFGS may raise the loss.
  const auto keep_if_best = [&](const std::function<double()>& loss_at_x) {
    Symbols now;
    for (const Symbol& parameter : x)
      now.push_back(model.workspace().Fetch(parameter.name()));
    const double value = loss_at_x();
    if (value < minimum.loss || minimum.x.empty())
      std::tie(minimum.x, minimum.loss) = std::pair(now, value);
    return value;
  };
  std::vector<double>& losses = minimum.losses;
  while (std::ssize(losses) < options.steps && !minimum.converged) {
    InterruptHook::Poll();
    losses.push_back(keep_if_best([&] { return trainer.Step(); }));
    minimum.converged = options.optimizer == Optimizer::kLbfgs &&
                        losses.size() > 1 && losses.back() == losses.end()[-2];
  }
  keep_if_best([&] {
    model.workspace().Run(model.net(), options.net);
    return Symbol(model.workspace().Fetch("loss")).item();
  });
  return minimum;
}

}  // namespace doppio::math
