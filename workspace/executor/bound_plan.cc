#include "doppio/workspace/executor/bound_plan.h"

#include <chrono>
#include <functional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/sys/expendable.h"
#include "doppio/operators/kernels/stream.h"
#include "doppio/workspace/executor/stream_runner.h"

namespace doppio::executor {
namespace {

// Its operator is the memory that is not the host's, if either is not.
void CopyStep(const void* memory, const Context& ctx,
              const Operands& operands) {
  const int64_t bytes = operands.inputs->type->bytes();
  if (bytes == 0) return;
  const void* const from = operands.inputs->data;
  void* const to = operands.outputs->data;
  if (ctx.stream) return ctx.stream->Transfer(from, to, bytes);
  static_cast<const Memory*>(memory)->Copy(from, to, bytes);
}

void MakeDerived(const Plan::Buffer& buffer, const Blob& blob, Tensor& result) {
  const Memory& memory = *buffer.memory;
  result.Reset({DType::kUInt8, {buffer.bytes}}, memory);
  const internal::Derivation* const derivation = buffer.derivation;
  const auto make = [&](const Tensor& source, bool is_freed) {
    const Expendable expendable(is_freed ? source.raw() : nullptr);
    if (!derivation) {
      CopyBytes(source.memory(), source.raw(), memory, result.raw(),
                source.bytes());
    } else if (&source.memory() == &memory) {
      derivation->make(*buffer.context, source.raw(), result.raw());
    } else {
      derivation->make(*buffer.context, source.To(memory).raw(), result.raw());
    }
  };
  if (!derivation || !derivation->restore || &memory != &HostMemory())
    return make(Blob::Loan(blob).tensor(), false);
  // The blob keeps the result as it is until it changes itself.
  blob.Drop(std::bind_front(derivation->restore, *buffer.context, result.raw()),
            make);
}

StepProfile Describe(const Plan& plan, const Plan::Step& step) {
  StepProfile row = {"Copy", "", step.context.device->name};
  if (step.node) {
    row.type = step.node->type();
    row.place = plan.compiled->graph().Place(*step.node);
    row.multiply_adds = step.op->multiply_adds;
  }
  for (int i = step.first_input; i < step.first_output + step.num_outputs;
       ++i) {
    if (plan.operands[i].buffer != Plan::kNone)
      row.bytes += plan.operands[i].type->bytes();
  }
  return row;
}

}  // namespace

BoundPlan::BoundPlan(std::unique_ptr<const Plan> plan)
    : plan_(std::move(plan)),
      views_(plan_->operands.size()),
      bindings_(plan_->buffers.size()) {
  uses_.reserve(views_.size() + bindings_.size());  // Some are derived too.
  for (size_t i = 0; i < views_.size(); ++i) {
    const Plan::Operand& operand = plan_->operands[i];
    if (!operand.type) continue;
    views_[i] = {nullptr, operand.type, true};
    // Run does not read an input that its derived form stands in for. It gets
    // that form's address, since kernels may add offsets to it.
    const internal::Derivation* const derivation =
        operand.derived == Plan::kNone
            ? nullptr
            : plan_->buffers[operand.derived].derivation;
    AddUse(derivation && derivation->restore ? operand.derived : operand.buffer,
           const_cast<const void**>(&views_[i].data));
    AddUse(operand.derived, &views_[i].derived);
  }
  calls_.reserve(plan_->steps.size());
  for (const Plan::Step& step : plan_->steps) {
    if (step.op && step.op->overload->signature.takes_random)
      random_steps_.push_back(static_cast<int>(calls_.size()));
    calls_.push_back(CallOf(step));
  }
  const int num_buffers = static_cast<int>(bindings_.size());
  for (int i = 0; i < num_buffers; ++i) {
    const Plan::Buffer& buffer = plan_->buffers[i];
    if (buffer.kind == Plan::Buffer::Kind::kDerived)
      bindings_[i].next_derived =
          std::exchange(bindings_[buffer.source].next_derived, i);
  }
  for (int i = 0; i < num_buffers; ++i) {
    if (const Blob* constant = plan_->buffers[i].constant)
      BindInput(i, *constant);
  }
  if (!plan_->accelerators.empty())
    runner_ = std::make_unique<StreamRunner>(*this);
}

BoundPlan::~BoundPlan() = default;

void BoundPlan::AddUse(int buffer, const void** pointer) {
  if (buffer == Plan::kNone) return;
  uses_.push_back({pointer, bindings_[buffer].last_use});
  bindings_[buffer].last_use = static_cast<int>(uses_.size()) - 1;
}

BoundPlan::Call BoundPlan::CallOf(const Plan::Step& step) const {
  const Operands operands = {views_.data() + step.first_input,
                             views_.data() + step.first_output, nullptr,
                             step.num_inputs, step.num_outputs};
  if (step.op)
    return {step.op->overload->call, step.op->object.get(), step.context,
            operands};
  const Memory* const from =
      plan_->buffers[plan_->operands[step.first_input].buffer].memory;
  const Memory* const to =
      plan_->buffers[plan_->operands[step.first_output].buffer].memory;
  return {CopyStep, to == &HostMemory() ? from : to, step.context, operands};
}

void BoundPlan::TakeDerived(const BoundPlan& other) {
  const auto same_form = [&](int i, int j) {
    const internal::Derivation *own = plan_->buffers[i].derivation,
                               *theirs = other.plan_->buffers[j].derivation;
    return own && theirs && (own == theirs || own->key == theirs->key);
  };
  for (size_t input = 0; input < plan_->assumptions.size(); ++input) {
    int i = bindings_[input].next_derived,
        j = other.bindings_[input].next_derived;
    while (i != Plan::kNone && j != Plan::kNone && same_form(i, j)) {
      Bind(i, other.address(j));
      i = bindings_[i].next_derived;
      j = other.bindings_[j].next_derived;
    }
    if (i == Plan::kNone)
      bindings_[input].derived_version = other.bindings_[input].derived_version;
  }
}

void BoundPlan::BindDerived(int source, const Blob& blob) {
  if (bindings_[source].derived_version == blob.version()) return;
  for (int i = bindings_[source].next_derived; i != Plan::kNone;
       i = bindings_[i].next_derived) {
    const Plan::Buffer& buffer = plan_->buffers[i];
    // The key of a derivation begins with a device's name, and goes on.
    const std::string& key = buffer.derivation ? buffer.derivation->key
                                               : buffer.context->device->name;
    Bind(i, blob.Derived(
                    key,
                    [&](Tensor& result) { MakeDerived(buffer, blob, result); })
                .raw());
  }
  bindings_[source].derived_version = blob.version();
}

void BoundPlan::MoveInto(SessionMemory& memory) {
  for (const auto& [space, bytes] : plan_->arena_bytes) {
    const char* const arena = memory.Arena(*space, bytes);
    for (int i = 0; i < std::ssize(bindings_); ++i) {
      const Plan::Buffer& buffer = plan_->buffers[i];
      if (buffer.kind == Plan::Buffer::Kind::kArena && buffer.memory == space)
        Bind(i, arena + buffer.offset);
    }
  }
  generation_ = memory.generation();
}

void BoundPlan::AddContext(size_t step, Error& error) const {
  if (const Node* node = plan_->steps[step].node)
    error.AddContext(plan_->compiled->graph().Place(*node));
}

void BoundPlan::BindRandom(const int64_t* random) {
  for (const int step : random_steps_)
    calls_[step].operands.random =
        RandomFor(random[0], random[1], plan_->steps[step].node->random_stream);
}

void BoundPlan::RunOnStream() { runner_->Run(); }

void BoundPlan::Profile(std::vector<StepProfile>& profile) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> times(calls_.size() + 1);
  times[0] = Clock::now();
  for (int i = 0; i < std::ssize(calls_); ++i) {
    if (runner_) {
      runner_->RunAlone(i);
    } else {
      RunCalls({&calls_[i], 1});
    }
    times[i + 1] = Clock::now();
  }
  for (size_t i = 0; i < calls_.size(); ++i) {
    profile.push_back(Describe(*plan_, plan_->steps[i]));
    profile.back().nanoseconds =
        std::chrono::duration<double, std::nano>(times[i + 1] - times[i])
            .count();
    if (runner_)
      profile.back().fallback = runner_->fallback(static_cast<int>(i));
  }
}

}  // namespace doppio::executor
