#include "doppio/workspace/executor/stream_runner.h"

#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/log.h"
#include "doppio/operators/kernels/stream.h"

namespace doppio::executor {
namespace {

// Whether what it queues depends on anything but shapes and device addresses.
bool VariesByRun(const Plan& plan, const Plan::Step& step) {
  if (!step.context.device->is_accelerator()) return true;
  if (!step.node) {
    return plan.buffers[plan.operands[step.first_input].buffer].memory !=
           plan.buffers[plan.operands[step.first_output].buffer].memory;
  }
  const Node& node = *step.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.Reads(i) && node.InputIs(i, kOnHost) && !node.InputIs(i, kValue))
      return true;
  }
  return node.is_random();
}

}  // namespace

struct StreamRunner::StepState {
  bool waits = false;  // Before the step.
  bool varies = false;
  kernels::Stream::StepReport report;
  // Stands for this step and those before `end`.
  std::unique_ptr<kernels::Stream::Recording> recording;
  int end = 0;
};

StreamRunner::StreamRunner(BoundPlan& bound)
    : bound_(bound),
      plan_(bound.plan()),
      steps_(plan_.steps.size()),
      addresses_(plan_.buffers.size()) {
  for (const Device* device : plan_.accelerators) {
    streams_.push_back(device->new_stream(*device));
    for (BoundPlan::Call& call : bound.calls_) {
      // One thread does the queueing.
      if (call.context.device == device)
        call.context = {device, 1, streams_.back().get()};
    }
  }
  bool unchecked = false;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const Plan::Step& step = plan_.steps[i];
    steps_[i].varies = VariesByRun(plan_, step);
    steps_[i].waits = (i > 0 && StreamOf(i) != StreamOf(i - 1)) ||
                      (unchecked && step.overwrites_state);
    if (steps_[i].waits) unchecked = false;
    unchecked |= step.op && step.op->checks_data;
  }
}

StreamRunner::~StreamRunner() = default;

std::string_view StreamRunner::fallback(int step) const {
  return steps_[step].report.fallback;
}

// Returns whether any has changed.
bool StreamRunner::NoteAddresses() {
  bool moved = false;
  for (int i = 0; i < std::ssize(addresses_); ++i) {
    moved |= plan_.buffers[i].memory != &HostMemory() &&
             addresses_[i] != bound_.address(i);
    addresses_[i] = bound_.address(i);
  }
  return moved;
}

void StreamRunner::Record() {
  const int count = static_cast<int>(steps_.size());
  const auto is_recordable = [&](int step) {
    return !steps_[step].varies && steps_[step].report.is_recordable;
  };
  for (int begin = 0, end = 0; begin < count; begin = end) {
    end = begin + 1;
    if (!is_recordable(begin)) continue;
    while (end < count && is_recordable(end) && !steps_[end].waits) ++end;
    steps_[begin].end = end;
    steps_[begin].recording = StreamOf(begin)->Record([&] {
      for (int step = begin; step < end; ++step) Call(step);
    });
  }
}

template <class Body>
void StreamRunner::RunAndFinish(const Body& body) {
  try {
    body();
    Finish();
  } catch (...) {
    if (busy_) std::exchange(busy_, nullptr)->Abandon();
    throw;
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
  RunAndFinish([&] { RunSteps(); });
  if (phase_ == Phase::kCold) phase_ = Phase::kWarm;
}

void StreamRunner::RunAlone(int step) {
  RunAndFinish([&] {
    busy_ = StreamOf(step);
    Call(step);
  });
}

void StreamRunner::RunSteps() {
  for (int step = 0; step < std::ssize(steps_);) {
    const StepState& state = steps_[step];
    if (state.waits) Finish();
    busy_ = StreamOf(step);
    if (state.recording) {
      state.recording->Replay();
      step = state.end;
    } else {
      Call(step++);
    }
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

void StreamRunner::Call(int step) {
  const BoundPlan::Call& call = bound_.calls_[step];
  const auto run = [&] { call.function(call.op, call.context, call.operands); };
  if (!call.context.stream) return AsStep(step, run);
  kernels::Stream::StepReport& report = steps_[step].report;
  const bool has_fallen_back = !report.fallback.empty();
  AsStep(step, [&] { report = call.context.stream->QueueStep(step, run); });
  if (has_fallen_back || report.fallback.empty()) return;
  DOPPIO_LOG("{} takes a slow kernel: {}",
             plan_.compiled->graph().Place(*plan_.steps[step].node),
             report.fallback);
}

void StreamRunner::Finish() {
  if (!busy_) return;
  const int step = busy_->Wait();
  const kernels::Stream* const stream = std::exchange(busy_, nullptr);
  if (step >= 0) AsStep(step, [&] { stream->Raise(); });
}

}  // namespace doppio::executor
