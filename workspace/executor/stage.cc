#include "doppio/workspace/executor/stage.h"

#include <chrono>
#include <unordered_map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/log.h"
#include "doppio/workspace/executor/rewrites.h"
#include "doppio/workspace/random_state.h"

namespace doppio {

using Route = Program::Result::Route;

Stage::Stage(Graph graph, std::vector<Input> inputs,
             std::vector<Output> outputs, SharedMemory& shared)
    : graph_(std::move(graph)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      shared_(shared) {}

int64_t Stage::arena_bytes() const {
  if (!program_) return 0;
  int64_t total = 0;
  for (const auto& [memory, bytes] : program_->arena_bytes) total += bytes;
  return total;
}

void Stage::Bind(const Workspace& workspace) {
  for (const Input& input : inputs_) {
    if (!input.own &&
        input.blob != workspace.FindBlob(graph_.names[input.value.id])) {
      program_.reset();
    }
  }
}

bool Stage::Follow(Input& input) {
  if (!input.blob->is_tensor()) return false;
  const Tensor& tensor = input.blob->tensor();
  // Comparing whole shapes calls memcmp, which shows in a net of 100 ns.
  const Shape &now = tensor.shape(), &before = input.type.shape;
  bool changed =
      tensor.dtype() != input.type.dtype || now.rank() != before.rank();
  for (int i = 0; i < now.rank(); ++i)
    changed |= now.begin()[i] != before.begin()[i];
  if (changed || &tensor.memory() != input.memory ||
      (input.may_be_constant && input.blob->is_parameter() != input.constant)) {
    return false;
  }
  if (input.assumed) {
    const bool same = input.assumed_value &&
                      (input.memory == &HostMemory()
                           ? tensor == *input.assumed_value
                           : tensor.To(HostMemory()) == *input.assumed_value);
    if (!same) return false;
  }
  if (input.use) input.use->Refresh(*input.blob);
  input.version = input.blob->version();
  return true;
}

std::string Stage::ReasonToPrepare(const Workspace& workspace) const {
  if (!inference_) return "it has not run yet";
  for (const Input& input : inputs_) {
    const std::string& name = graph_.names[input.value.id];
    const Blob* blob = input.own ? input.own : workspace.FindBlob(name);
    const std::string what =
        name.empty() ? "an earlier stage's value" : fmt::format("\"{}\"", name);
    if (blob != input.blob || !blob || !blob->is_tensor())
      return what + " is another blob now";
    if (blob->tensor().type() != input.type) {
      return fmt::format("{} has changed from {} to {}", what,
                         input.type.ToString(),
                         blob->tensor().type().ToString());
    }
    if (&blob->tensor().memory() != input.memory)
      return what + " is in another device's memory now";
    if (input.may_be_constant && blob->is_parameter() != input.constant)
      return what +
             (input.constant ? " is no parameter now" : " is a parameter now");
    if (input.assumed && blob->version() != input.version)
      return what +
             " has new values, on which a shape or a folded constant depends";
  }
  return "its last preparation failed";
}

void Stage::Prepare(Workspace& workspace, const NetOptions& options) {
  DOPPIO_LOG("preparing the stage that starts at {}: {}",
             graph_.Place(graph_.nodes[0]), ReasonToPrepare(workspace));
  runner_.reset();
  program_.reset();
  inference_.reset();
  std::unordered_map<std::string_view, Input*> by_name;
  for (Input& input : inputs_) {
    const std::string& name = graph_.names[input.value.id];
    input.blob = input.own ? input.own : &workspace.GetBlob(name);
    DOPPIO_ENFORCE(input.blob->is_tensor(), "the blob \"{}\" holds no tensor",
                   name);
    if (!input.own) by_name[name] = &input;
  }
  std::vector<Program::Result> results;
  Values result_values;
  for (Output& output : outputs_) {
    const std::string& name = graph_.names[output.value.id];
    const auto state = by_name.find(name);
    if (!output.blob) output.blob = &workspace.MutableBlob(name);
    if (state != by_name.end()) {
      // State that is the parent's becomes this workspace's own.
      *output.blob = *state->second->blob;
      state->second->blob = output.blob;
    }
    output.version = ~uint64_t{0};
    results.push_back(
        {output.value, state != by_name.end() ? output.blob : nullptr});
    result_values.push_back(output.value);
  }

  std::vector<Fact> facts(graph_.num_values());
  for (Input& input : inputs_) {
    const Tensor& tensor = input.blob->tensor();
    input.version = input.blob->version();
    input.type = tensor.type();
    input.memory = &tensor.memory();
    input.constant = input.may_be_constant && input.blob->is_parameter();
    facts[input.value.id] = {input.type, input.blob, input.constant};
  }
  inference_ = std::make_unique<Inference>(graph_, options, std::move(facts),
                                           result_values);
  if (options.optimize) Rewrite(*inference_);
  inference_->LogHostTasks();
  auto program = std::make_unique<Program>(*inference_, std::move(results));
  if (program->accelerator)
    runner_ = std::make_unique<StreamRunner>(*program, graph_);
  program_ = std::move(program);
  shared_generation_ = 0;

  for (Input& input : inputs_) {
    const auto use = program_->blobs.find(input.blob);
    input.use = use == program_->blobs.end() ? nullptr : &use->second;
    input.assumed = inference_->Assumed(input.blob);
    // Weights are too large to keep for comparison, and seldom change.
    input.assumed_value.reset();
    if (input.assumed && !input.constant) {
      input.assumed_value = input.blob->tensor().To(HostMemory());
    }
  }
  random_steps_.clear();
  for (Step& step : program_->steps) {
    if (step.task && step.task->node.kind->is_random()) {
      random_steps_.push_back(&step);
    }
  }
  defers_ = false;
  for (const Program::Result& result : program_->results) {
    defers_ |= result.route == Route::kDeferred;
  }
}

void Stage::Run(Workspace& workspace, const NetOptions& options,
                const int64_t* random, std::vector<StepProfile>* profile) {
  bool ready = program_ != nullptr;
  for (Input& input : inputs_) {
    ready = ready && (input.blob->version() == input.version || Follow(input));
  }
  if (!ready) Prepare(workspace, options);
  if (shared_generation_ != shared_.generation()) [[unlikely]] {
    program_->MoveInto(shared_);
    shared_generation_ = shared_.generation();
  }

  for (size_t i = 0; i < outputs_.size(); ++i) {
    Output& output = outputs_[i];
    const Program::Result& result = program_->results[i];
    if (result.route == Route::kDeferred) continue;
    const bool untouched = output.blob->version() == output.version;
    Tensor& tensor = output.blob->mutable_tensor();
    output.version = output.blob->version();
    if (untouched || result.route == Route::kInPlace) continue;
    output.version = ~uint64_t{0};  // In case there is no room.
    const TensorType& type = inference_->type(result.value);
    if (output.temporary) {
      tensor = shared_.Take(type, *result.slot->memory);
    } else {
      tensor.Reset(type, *result.slot->memory);
    }
    result.slot->MoveTo(tensor.raw());
    output.version = output.blob->version();
  }
  for (Step* step : random_steps_) {
    step->operands.random =
        RandomFor(random[0], random[1], step->task->node.random_stream);
  }
  if (profile) [[unlikely]] {
    Profile(*profile);
  } else if (runner_) [[unlikely]] {
    runner_->Run();
  } else {
    for (const Step& step : program_->steps) Call(step);
  }
  if (!defers_) return;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Program::Result& result = program_->results[i];
    if (result.route != Route::kDeferred) continue;
    const Memory& memory = *result.slot->memory;
    Tensor& tensor = outputs_[i].blob->mutable_tensor();
    tensor.Reset(inference_->type(result.value), memory);
    CopyBytes(memory, result.slot->data, memory, tensor.raw(), tensor.bytes());
  }
}

inline void Stage::Call(const Step& step) const {
  try {
    step.call(step.op, step.context, step.operands);
  } catch (Error& error) {
    if (step.task) error.AddContext(graph_.Place(step.task->node));
    throw;
  }
}

void Stage::Profile(std::vector<StepProfile>& profile) const {
  using Clock = std::chrono::steady_clock;
  const std::vector<Step>& steps = program_->steps;
  std::vector<Clock::time_point> times(steps.size() + 1);
  times[0] = Clock::now();
  for (int i = 0; i < std::ssize(steps); ++i) {
    runner_ ? runner_->RunAlone(i) : Call(steps[i]);
    times[i + 1] = Clock::now();
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    profile.push_back(Describe(steps[i]));
    profile.back().nanoseconds =
        std::chrono::duration<double, std::nano>(times[i + 1] - times[i])
            .count();
  }
}

StepProfile Stage::Describe(const Step& step) const {
  StepProfile row = {"Copy", "", step.context.device->name};
  if (step.task) {
    row.type = step.task->node.type();
    row.place = graph_.Place(step.task->node);
    row.multiply_adds = step.task->shapes.multiply_adds();
  }
  const Operands& operands = step.operands;
  for (int i = 0; i < operands.num_inputs; ++i) {
    if (operands.inputs[i].data) row.bytes += operands.inputs[i].type.bytes();
  }
  for (int i = 0; i < operands.num_outputs; ++i) {
    if (operands.outputs[i].data) row.bytes += operands.outputs[i].type.bytes();
  }
  return row;
}

}  // namespace doppio
