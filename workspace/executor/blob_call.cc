#include "doppio/workspace/executor/blob_call.h"

#include <chrono>

#include "doppio/core/error.h"

namespace doppio::executor {

BlobCall::BlobCall(const Stage& stage)
    : graph_(stage.graph),
      node_(graph_.nodes[0]),
      op_(node_.kind->Create(node_.args)),
      inputs_(node_.inputs.size()),
      outputs_(node_.outputs.size()) {
  const auto name_of = [&](Value value) {
    DOPPIO_ENFORCE(
        !value || !graph_.names[value.id].empty(),
        "{}: it works on blobs, so it cannot be part of an expansion",
        graph_.Place(node_));
    return value ? graph_.names[value.id] : "";
  };
  for (const Value input : node_.inputs) input_names_.push_back(name_of(input));
  for (const Value output : node_.outputs)
    output_names_.push_back(name_of(output));
}

void BlobCall::Run(Workspace& workspace, const NetOptions& options,
                   std::vector<StepProfile>* profile) {
  const auto start = std::chrono::steady_clock::now();
  const Context context = {options.device ? options.device : &CpuDevice(),
                           options.threads};
  try {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::string& name = input_names_[i];
      if (!name.empty()) inputs_[i] = &workspace.GetBlob(name);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& name = output_names_[i];
      if (!name.empty()) outputs_[i] = &workspace.MutableBlob(name);
    }
    node_.kind->run_on_blobs(op_.get(), {context, &workspace, inputs_, outputs_,
                                         input_names_, output_names_});
  } catch (Error& error) {
    error.AddContext(graph_.Place(node_));
    throw;
  }
  if (!profile) return;
  const std::chrono::duration<double, std::nano> time =
      std::chrono::steady_clock::now() - start;
  profile->push_back(
      {node_.type(), graph_.Place(node_), context.device->name, time.count()});
}

}  // namespace doppio::executor
