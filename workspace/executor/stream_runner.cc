#include "doppio/workspace/executor/stream_runner.h"

#include <utility>

#include "doppio/core/error.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio {
namespace {

// Whether what it queues depends on anything but shapes and device addresses.
bool VariesByRun(const Step& step) {
  if (!step.context.stream || step.crosses_memories) return true;
  if (!step.task) return false;
  const Node& node = step.task->node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Port& port = node.kind->schema.input(i);
    if (step.task->Reads(i) && port.Is(kOnHost) && !port.Is(kValue))
      return true;
  }
  return node.kind->is_random();
}

}  // namespace

struct StreamRunner::Plan {
  bool waits = false;  // Before the step.
  bool recordable = false;
  // Stands for this step and those before `end`.
  std::unique_ptr<kernels::Stream::Recording> recording;
  int end = 0;
};

StreamRunner::StreamRunner(Program& program, const Graph& graph)
    : program_(program),
      graph_(graph),
      stream_(program.accelerator->new_stream(
          static_cast<int>(program.steps.size()))),
      plans_(program.steps.size()),
      addresses_(program.slots.size()) {
  for (Step& step : program.steps) {
    // One thread does the queueing.
    if (step.context.device == program.accelerator)
      step.context = {program.accelerator, 1, stream_.get()};
  }
  PlanWaits();
}

StreamRunner::~StreamRunner() = default;

void StreamRunner::PlanWaits() {
  bool queued = false, unchecked = false;
  for (size_t i = 0; i < plans_.size(); ++i) {
    const Step& step = program_.steps[i];
    plans_[i].waits =
        step.context.stream ? step.overwrites_state && unchecked : queued;
    plans_[i].recordable = !VariesByRun(step);
    queued = step.context.stream != nullptr;
    if (plans_[i].waits) unchecked = false;
    unchecked |= queued && step.task && step.task->shapes.may_fail();
  }
}

// Returns whether any has changed.
bool StreamRunner::NoteAddresses() {
  const Memory* const memory = &program_.accelerator->memory();
  bool moved = false;
  auto known = addresses_.begin();
  for (const Slot& slot : program_.slots) {
    moved |= slot.memory == memory && *known != slot.data;
    *known++ = slot.data;
  }
  return moved;
}

void StreamRunner::Record() {
  const int count = static_cast<int>(plans_.size());
  for (int begin = 0, end = 0; begin < count; begin = end) {
    end = begin + 1;
    if (!plans_[begin].recordable) continue;
    while (end < count && plans_[end].recordable && !plans_[end].waits) ++end;
    if (end - begin == 1) continue;
    plans_[begin].end = end;
    plans_[begin].recording = stream_->Record([&] {
      for (int step = begin; step < end; ++step) Call(step);
    });
  }
}

void StreamRunner::Run() {
  if (NoteAddresses()) {
    for (Plan& plan : plans_) plan.recording.reset();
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
    for (int step = 0; step < std::ssize(plans_);) {
      const Plan& plan = plans_[step];
      if (plan.waits) Finish();
      if (plan.recording) {
        plan.recording->Replay();
        step = plan.end;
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
    if (const Task* task = program_.steps[step].task)
      error.AddContext(graph_.Place(task->node));
    throw;
  }
}

void StreamRunner::Call(int index) {
  const Step& step = program_.steps[index];
  stream_->BeginStep(index);
  AsStep(index, [&] { step.call(step.op, step.context, step.operands); });
  plans_[index].recordable &= stream_->StepIsRecordable();
}

void StreamRunner::Finish() {
  const int step = stream_->Wait();
  if (step >= 0) AsStep(step, [&] { stream_->Raise(); });
}

}  // namespace doppio
