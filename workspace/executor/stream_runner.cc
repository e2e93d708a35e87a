#include "doppio/workspace/executor/stream_runner.h"

#include <utility>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::executor {
namespace {

// Whether what it queues depends on anything but shapes and device addresses.
bool VariesByRun(const Plan& plan, const Plan::Step& step) {
  if (step.context.device != plan.accelerator) return true;
  if (!step.node) {
    return plan.buffers[plan.operands[step.first_input].buffer].memory !=
           plan.buffers[plan.operands[step.first_output].buffer].memory;
  }
  const Node& node = *step.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Port& port = node.schema().input(i);
    if (node.Reads(i) && port.Is(kOnHost) && !port.Is(kValue)) return true;
  }
  return node.kind->is_random();
}

}  // namespace

struct StreamRunner::StepState {
  bool waits = false;  // Before the step.
  bool recordable = false;
  // Stands for this step and those before `end`.
  std::unique_ptr<kernels::Stream::Recording> recording;
  int end = 0;
};

StreamRunner::StreamRunner(BoundPlan& bound)
    : bound_(bound),
      plan_(bound.plan()),
      stream_(
          plan_.accelerator->new_stream(static_cast<int>(plan_.steps.size()))),
      steps_(plan_.steps.size()),
      addresses_(plan_.buffers.size()) {
  for (BoundPlan::Call& call : bound.calls_) {
    // One thread does the queueing.
    if (call.context.device == plan_.accelerator)
      call.context = {plan_.accelerator, 1, stream_.get()};
  }
  PlanWaits();
}

StreamRunner::~StreamRunner() = default;

void StreamRunner::PlanWaits() {
  bool queued = false, unchecked = false;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Plan::Step& step = plan_.steps[i];
    const bool queues = step.context.device == plan_.accelerator;
    steps_[i].waits = queues ? step.overwrites_state && unchecked : queued;
    steps_[i].recordable = !VariesByRun(plan_, step);
    queued = queues;
    if (steps_[i].waits) unchecked = false;
    unchecked |= queued && step.op && step.op->may_fail;
  }
}

// Returns whether any has changed.
bool StreamRunner::NoteAddresses() {
  const Memory* const memory = &plan_.accelerator->memory();
  bool moved = false;
  for (int i = 0; i < std::ssize(addresses_); ++i) {
    moved |=
        plan_.buffers[i].memory == memory && addresses_[i] != bound_.address(i);
    addresses_[i] = bound_.address(i);
  }
  return moved;
}

void StreamRunner::Record() {
  const int count = static_cast<int>(steps_.size());
  for (int begin = 0, end = 0; begin < count; begin = end) {
    end = begin + 1;
    if (!steps_[begin].recordable) continue;
    while (end < count && steps_[end].recordable && !steps_[end].waits) ++end;
    if (end - begin == 1) continue;
    steps_[begin].end = end;
    steps_[begin].recording = stream_->Record([&] {
      for (int step = begin; step < end; ++step) Call(step);
    });
  }
}

void StreamRunner::Run() {
  if (NoteAddresses()) {
    for (StepState& step : steps_) step.recording.reset();
    phase_ = Phase::kCold;
  }
  if (phase_ == Phase::kWarm) {
    Record();
    phase_ = Phase::kRecorded;
  }
  RunSteps();
  if (phase_ == Phase::kCold) phase_ = Phase::kWarm;
}

void StreamRunner::RunAlone(int step) {
  try {
    Call(step);
  } catch (...) {
    stream_->Abandon();
    throw;
  }
  Finish();
}

void StreamRunner::RunSteps() {
  try {
    for (int step = 0; step < std::ssize(steps_);) {
      const StepState& state = steps_[step];
      if (state.waits) Finish();
      if (state.recording) {
        state.recording->Replay();
        step = state.end;
      } else {
        Call(step++);
      }
    }
    Finish();
  } catch (...) {
    stream_->Abandon();
    throw;
  }
}

template <class Body>
void StreamRunner::AsStep(int step, const Body& body) const {
  try {
    body();
  } catch (Error& error) {
    bound_.AddContext(step, error);
    throw;
  }
}

void StreamRunner::Call(int index) {
  const BoundPlan::Call& call = bound_.calls_[index];
  stream_->BeginStep(index);
  AsStep(index, [&] { call.function(call.op, call.context, call.operands); });
  steps_[index].recordable &= stream_->StepIsRecordable();
}

void StreamRunner::Finish() {
  const int step = stream_->Wait();
  if (step >= 0) AsStep(step, [&] { stream_->Raise(); });
}

}  // namespace doppio::executor
