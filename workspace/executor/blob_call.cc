#include "doppio/workspace/executor/blob_call.h"

#include <algorithm>
#include <chrono>
#include <iterator>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::executor {

BlobCall::BlobCall(const Stage& stage, const NetOptions& options,
                   Workspace& workspace, std::deque<Blob>& own_blobs)
    : graph_(stage.graph),
      node_(graph_.nodes[0]),
      workspace_(workspace),
      context_{options.device ? options.device : &CpuDevice(), options.threads},
      op_(node_.kind->Create(node_.args)) {
  DOPPIO_ENFORCE(node_.control || node_.is_original,
                 "{}: it works on blobs, so it cannot be part of an expansion",
                 graph_.Place(node_));
  std::vector<Blob*> own(graph_.num_values());
  const auto find_own = [&](const auto& ports) {
    for (const auto& port : ports) {
      if (port.own_blob == Stage::kByName) continue;
      while (std::ssize(own_blobs) <= port.own_blob) own_blobs.emplace_back();
      own[port.value.id] = &own_blobs[port.own_blob];
    }
  };
  find_own(stage.inputs);
  find_own(stage.outputs);
  const auto bind = [&](const Values& ports, const auto& written, auto& blobs,
                        std::vector<std::string>& names,
                        std::vector<int>& named) {
    for (int i = 0; i < std::ssize(ports); ++i) {
      const Value port = ports[i];
      blobs.push_back(port ? own[port.id] : nullptr);
      if (port && !own[port.id]) named.push_back(i);
      names.push_back(i < written.size() ? written[i]
                      : port             ? graph_.names[port.id]
                                         : "");
    }
  };
  const OperatorDef& def = node_.is_original ? graph_.source->op(node_.origin)
                                             : OperatorDef::default_instance();
  bind(node_.inputs, def.input(), inputs_, input_names_, named_inputs_);
  bind(node_.outputs, def.output(), outputs_, output_names_, named_outputs_);
  if (!node_.control) return;
  std::ranges::remove_copy(outputs_, std::back_inserter(own_outputs_), nullptr);
  regions_ = std::make_unique<RegionCall>(
      stage, workspace,
      NetOptions{{}, context_.device, options.threads, options.optimize});
}

void BlobCall::FindBlobs() {
  for (const int i : named_inputs_) {
    const std::string& name = graph_.names[node_.inputs[i].id];
    inputs_[i] = workspace_.FindBlob(name);
    // A region complains of a missing blob only if it comes to read it.
    if (!inputs_[i])
      inputs_[i] = regions_ ? &nothing_ : &workspace_.GetBlob(name);
  }
  // What a branch does not write must not pass for this run's.
  for (Blob* const output : own_outputs_) output->Discard();
  for (const int i : named_outputs_)
    outputs_[i] = &workspace_.MutableBlob(graph_.names[node_.outputs[i].id]);
}

void BlobCall::Run(Workspace& home, std::vector<StepProfile>* profile) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = profile ? Clock::now() : Clock::time_point();
  const BlobOperands operands = {context_, &home,        inputs_,
                                 outputs_, input_names_, output_names_};
  try {
    FindBlobs();
    if (regions_) {
      regions_->Run(operands, profile);
    } else {
      node_.kind->run_on_blobs(op_.get(), operands);
    }
  } catch (Error& error) {
    error.AddContext(graph_.Place(node_));
    throw;
  }
  // A branch has added its own steps.
  if (!profile || (regions_ && !node_.control->is_loop())) return;
  const std::chrono::duration<double, std::nano> time = Clock::now() - start;
  profile->push_back(
      {node_.type(), graph_.Place(node_), context_.device->name, time.count()});
}

}  // namespace doppio::executor
