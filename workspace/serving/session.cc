#include "doppio/workspace/session.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/scratch_stack.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/layers/model_state.h"
#include "doppio/workspace/serving/cache_layout.h"
#include "doppio/workspace/serving/declarations.h"
#include "doppio/workspace/serving/runner.h"

namespace doppio {
namespace {

// A Model's state is a weight NAME, beside an output NAME/next.
std::map<std::string, std::string> CarryOf(const NetDef& net,
                                           const SessionOptions& options) {
  if (!options.carry.empty()) return options.carry;
  std::map<std::string, std::string> carry;
  for (const WeightDef& weight : net.weight()) {
    const std::string next = layers::ModelState::NextOf(weight.name());
    if (IsListed(net.external_output(), next)) carry[weight.name()] = next;
  }
  return carry;
}

using Ports = std::vector<Session::Port>;

// Says which names there are, if none is near.
[[noreturn]] void FailToFind(std::string_view what, std::string_view name,
                             const serving::Names& names) {
  const std::string suggestion = Suggestion(name, names);
  Fail(ErrorCode::kNotFound, "the session has no {} \"{}\"{}", what, name,
       suggestion.empty() ? fmt::format("; it has [{}]", Join(names))
                          : suggestion);
}

size_t IndexOf(std::string_view what, std::string_view name,
               const serving::Names& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) FailToFind(what, name, names);
  return found - names.begin();
}

void EnforceAsDeclared(const Tensor& tensor, std::string_view what,
                       const Session::Port& port) {
  serving::EnforceUsable(tensor, what, port.name);
  DOPPIO_ENFORCE(serving::Admits(port, tensor.type()),
                 "the {} \"{}\" must be {}, got {}", what, port.name,
                 serving::DeclaredText(port), tensor.type().ToString());
}

void EnforceHasValue(const Blob& state, const Session::Port& port) {
  DOPPIO_ENFORCE(state.is_tensor(),
                 "the state \"{}\" must be fed or set first, because {}",
                 port.name,
                 port.dtype ? "an extent is open in its declared type, " +
                                  serving::DeclaredText(port)
                            : "the net does not declare its shape");
}

const Tensor& OnHost(const Tensor& tensor, Tensor& copy) {
  if (&tensor.memory() == &HostMemory()) return tensor;
  copy.Reset(tensor.type());
  CopyBytes(tensor.memory(), tensor.raw(), HostMemory(), copy.raw(),
            copy.bytes());
  return copy;
}

// While it lives, the thread's kernels take their scratch memory from `stack`.
class ScratchLoan {
 public:
  explicit ScratchLoan(ScratchStack& stack)
      : before_(ScratchStack::Lend(&stack)) {}
  ~ScratchLoan() { ScratchStack::Lend(before_); }
  ScratchLoan(const ScratchLoan&) = delete;
  ScratchLoan& operator=(const ScratchLoan&) = delete;

 private:
  ScratchStack* before_;
};

}  // namespace

// What the copies of a session share.
struct Session::Model {
  Model(const Workspace& weights, const NetDef& net,
        const SessionOptions& options)
      : function(weights, net,
                 {.outputs = options.outputs,
                  .device = options.device,
                  .threads = options.threads},
                 CarryOf(net, options)),
        feedable(function.inputs) {
    for (const auto& carried : function.carried)
      state_names.push_back(carried.input);
    inputs = serving::DeclaredPorts(net, function.inputs);
    outputs = serving::DeclaredPorts(net, function.outputs);
    states = serving::DeclaredPorts(net, state_names);
    for (const Port& state : states)
      first_types.push_back(serving::OnlyType(state));
    feedable.insert(feedable.end(), state_names.begin(), state_names.end());
    feedable.insert(feedable.end(), function.unneeded.begin(),
                    function.unneeded.end());
  }

  std::unique_ptr<Workspace> own_weights;
  const serving::Function function;
  Ports inputs, outputs, states;
  serving::Names state_names;
  std::vector<std::optional<TensorType>> first_types;  // By state.
  // The inputs, then the states, then the inputs that are ignored.
  serving::Names feedable;
};

struct Session::Instance {
  // For one of the model's feedable names.
  struct Slot {
    const Tensor* fed = nullptr;
    Tensor copy;  // If that is in memory which the run may change.
  };

  explicit Instance(std::shared_ptr<Model> shared)
      : model(std::move(shared)),
        runner(model->function),
        slots(model->feedable.size()),
        host_outputs(model->outputs.size()),
        host_states(model->states.size()) {}

  Blob& state(size_t i) { return runner.carries()[i].state(); }
  bool is_cache(size_t i) const {
    return model->function.carried[i].cache_rank > 0;
  }

  std::array<int64_t, 2> random_state() const {
    const auto* own = static_cast<const int64_t*>(runner.random_state().raw());
    return {own[0], own[1]};
  }

  // Fills the slots, and changes nothing else.
  void Gather(std::span<const Input> given) {
    for (Slot& slot : slots) slot.fed = nullptr;
    for (const auto& [name, tensor] : given) {
      Slot& slot = slots[IndexOf("input", name, model->feedable)];
      DOPPIO_ENFORCE(!slot.fed, "the input \"{}\" is fed twice", name);
      slot.fed = &tensor;
    }
    const size_t num_inputs = model->inputs.size();
    for (size_t i = 0; i < num_inputs; ++i) {
      DOPPIO_ENFORCE(slots[i].fed, ErrorCode::kNotFound,
                     "the input \"{}\" is not fed", model->inputs[i].name);
      Accept(slots[i], model->inputs[i]);
    }
    for (size_t i = 0; i < model->states.size(); ++i) {
      Slot& slot = slots[num_inputs + i];
      if (slot.fed && is_cache(i)) {
        EnforceAsDeclared(*slot.fed, "input", model->states[i]);
        serving::StoreCache(*slot.fed, slot.copy);
        slot.fed = &slot.copy;
      } else if (slot.fed) {
        Accept(slot, model->states[i]);
      } else if (model->function.carried[i].is_needed) {
        EnforceHasValue(state(i), model->states[i]);
      }
    }
  }

  void Accept(Slot& slot, const Port& port) const {
    EnforceAsDeclared(*slot.fed, "input", port);
    // An empty tensor overlaps nothing, but may itself be one that changes.
    if (slot.fed->size() == 0 || runner.MayChange(*slot.fed))
      slot.fed = &(slot.copy = *slot.fed);
  }

  void FeedAndRun() {
    const size_t num_inputs = model->inputs.size();
    for (size_t i = 0; i < num_inputs; ++i) runner.Feed(i, *slots[i].fed);
    for (size_t i = 0; i < model->states.size(); ++i) {
      if (const Tensor* fed = slots[num_inputs + i].fed)
        runner.carries()[i].Lend(serving::View(*fed));
    }
    const ScratchLoan loan(scratch);
    runner.Run();
  }

  // Does all that could make a commit fail.
  void PrepareToCommit() {
    for (size_t i = 0; i < model->states.size(); ++i) {
      const Port& port = model->states[i];
      const std::string& output = model->function.carried[i].output;
      executor::Carry& carry = runner.carries()[i];
      DOPPIO_ENFORCE(carry.has_next(),
                     "carry: the call wrote no tensor to the output \"{}\"",
                     output);
      TensorType type = carry.next().tensor().type();
      if (is_cache(i)) type.shape = serving::WrittenShape(type.shape);
      DOPPIO_ENFORCE(
          serving::Admits(port, type),
          "carry: the output \"{}\" is {}, but the input \"{}\" must be {}",
          output, type.ToString(), port.name, serving::DeclaredText(port));
      carry.MakeRoom();
    }
  }

  void EnforceHasOutputs() const {
    DOPPIO_ENFORCE(has_outputs,
                   "the session has no outputs until a call succeeds");
  }

  // Its own, so that a thread which has never run a net needs none.
  ScratchStack scratch;
  const std::shared_ptr<Model> model;
  serving::Runner runner;
  std::vector<Slot> slots;
  // For those that are in another memory or layout.
  std::vector<Tensor> host_outputs, host_states;
  bool has_outputs = false;
};

Session::Session(const Workspace& weights, const NetDef& net,
                 const SessionOptions& options)
    : instance_(std::make_unique<Instance>(
          std::make_shared<Model>(weights, net, options))) {
  Reset();
}

Session::Session(std::unique_ptr<Workspace> weights, const NetDef& net,
                 const SessionOptions& options)
    : Session(*weights, net, options) {
  instance_->model->own_weights = std::move(weights);
}

Session::Session(const Session& other) { *this = other; }

Session& Session::operator=(const Session& other) {
  if (this == &other) return *this;
  Instance& from = *other.instance_;
  if (!instance_ || instance_->model != from.model)
    instance_ = std::make_unique<Instance>(from.model);
  instance_->has_outputs = false;
  for (size_t i = 0; i < states().size(); ++i) {
    if (from.state(i).is_tensor()) {
      instance_->state(i) = from.state(i);
    } else {
      instance_->state(i).Discard();
    }
  }
  instance_->runner.SetRandomState(from.random_state());
  return *this;
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const Ports& Session::inputs() const { return instance_->model->inputs; }
const Ports& Session::outputs() const { return instance_->model->outputs; }
const Ports& Session::states() const { return instance_->model->states; }

void Session::Run(std::span<const Input> inputs) {
  Instance& self = *instance_;
  self.has_outputs = false;
  self.Gather(inputs);
  const std::array<int64_t, 2> random_state = self.random_state();
  try {
    self.FeedAndRun();
    self.PrepareToCommit();
  } catch (...) {
    for (executor::Carry& carry : self.runner.carries()) carry.Rollback();
    self.runner.SetRandomState(random_state);
    throw;
  }
  for (executor::Carry& carry : self.runner.carries()) carry.Commit();
  self.has_outputs = true;
}

const Tensor& Session::Output(std::string_view name) const {
  Instance& self = *instance_;
  const auto& function = self.model->function;
  for (const auto& carried : function.carried) {
    DOPPIO_ENFORCE(
        (carried.cache_rank > 0 ? carried.output : carried.next) != name ||
            std::ranges::count(function.outputs, name) > 0,
        ErrorCode::kNotFound,
        "the output \"{}\" is carried, so it is the state \"{}\" now", name,
        carried.input);
  }
  const size_t i = IndexOf("output", name, function.outputs);
  self.EnforceHasOutputs();
  return OnHost(self.runner.Result(i), self.host_outputs[i]);
}

std::vector<Tensor> Session::TakeOutputs() {
  instance_->EnforceHasOutputs();
  instance_->has_outputs = false;
  return instance_->runner.TakeResults();
}

const Tensor& Session::State(std::string_view name) const {
  Instance& self = *instance_;
  if (name == kRandomStateBlob) return self.runner.random_state();
  const size_t i = IndexOf("state", name, self.model->state_names);
  EnforceHasValue(self.state(i), states()[i]);
  if (!self.is_cache(i))
    return OnHost(self.state(i).tensor(), self.host_states[i]);
  serving::RestoreCache(self.state(i).tensor(), self.host_states[i]);
  return self.host_states[i];
}

void Session::SetState(std::string_view name, const Tensor& tensor) {
  Instance& self = *instance_;
  if (name == kRandomStateBlob) {
    serving::EnforceUsable(tensor, "state", name);
    DOPPIO_ENFORCE(tensor.type() == self.runner.random_state().type(),
                   "the state \"{}\" must be int64 [2], got {}", name,
                   tensor.type().ToString());
    return self.runner.SetRandomState(tensor.values<int64_t>().first<2>());
  }
  const size_t i = IndexOf("state", name, self.model->state_names);
  EnforceAsDeclared(tensor, "state", states()[i]);
  Blob& state = self.state(i);
  if (self.is_cache(i))
    return serving::StoreCache(tensor, state.mutable_tensor());
  // Assignment keeps the state's own beginning in place, and no other part.
  if (state.is_tensor() && serving::Overlap(tensor, state.tensor()) &&
      tensor.raw() != state.tensor().raw()) {
    state.mutable_tensor() = Tensor(tensor);
  } else {
    state.mutable_tensor() = tensor;
  }
}

void Session::Reset() {
  Instance& self = *instance_;
  const Model& model = *self.model;
  self.has_outputs = false;
  self.runner.SetRandomState(model.function.first_random_state);
  for (size_t i = 0; i < model.states.size(); ++i) {
    const Blob* first = model.function.weights.FindBlob(model.states[i].name);
    if (first && first->is_parameter() && first->is_tensor()) {
      SetState(model.states[i].name, first->tensor());
    } else if (model.first_types[i]) {
      Tensor& zeros = self.state(i).mutable_tensor();
      zeros.Reset(*model.first_types[i]);
      std::memset(zeros.raw(), 0, zeros.bytes());
    } else {
      self.state(i).Discard();
    }
  }
}

}  // namespace doppio
