#include "doppio/workspace/executor/compiled_body.h"

#include <algorithm>
#include <map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/workspace/graph/loop_types.h"

namespace doppio::executor {

std::shared_ptr<const Plan> CompiledBody::PlanFor(const Shapes& s) {
  const ForkGuard guard;
  const std::lock_guard lock(mutex_);
  const internal::Preparation& call = internal::Preparation::Of(s);
  if (!net_) Compile(call);
  if (net_->stages().empty()) return nullptr;
  const Stage& stage = net_->stages()[0];
  // Only their types matter, unless a shape rule reads them.
  std::deque<Blob> stand_ins;
  std::vector<const Blob*> inputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorType type =
        TypeInBody(*call.control, ports[i], *call.inputs[ports[i]].type);
    inputs.push_back(&stand_ins.emplace_back());
    Tensor& tensor = stand_ins.back().mutable_tensor();
    tensor = Tensor::Borrow(type.dtype, type.shape, nullptr,
                            call.inputs[ports[i]].value
                                ? HostMemory()
                                : call.context.device->memory());
    if (stage.inputs[i].decides_shapes) tensor = s.value(ports[i]);
  }
  for (const std::shared_ptr<const Plan>& plan : plans_) {
    size_t i = 0;
    while (i < inputs.size() &&
           Holds(plan->assumptions[i], stage.inputs[i], *inputs[i]))
      ++i;
    if (i == inputs.size()) return plan;
  }
  constexpr size_t kMostPlans = 4;
  if (plans_.size() == kMostPlans) plans_.pop_back();
  return plans_.emplace_front(net_->PlanFor(0, inputs));
}

void CompiledBody::Compile(const internal::Preparation& call) {
  const ControlFlow& flow = *call.control;
  Region body = flow.body();
  Graph& graph = body.graph;
  std::ranges::fill(graph.names, "");
  graph.fed = graph.last = {};
  std::map<std::string, int> port_named;
  for (int i = 0; i < std::ssize(body.inputs); ++i)
    port_named[graph.names[body.inputs[i].id] = fmt::format("in {}", i)] = i;
  // A value that is both carried and stacked is written once, into its stack,
  // and the next step reads it there.
  std::vector<bool> is_stacked(graph.num_values());
  for (int i = 0; i < std::ssize(body.outputs); ++i) {
    Value& output = body.outputs[i];
    if (port_named.contains(graph.names[output.id]) || is_stacked[output.id])
      output = graph.Op("Copy", {output});
    is_stacked.resize(graph.num_values());
    is_stacked[output.id] = i >= flow.num_carried;
    graph.names[output.id] = fmt::format("out {}", output.id);
  }
  std::vector<std::string> output_names;
  for (const Value output : body.outputs)
    output_names.push_back(graph.names[output.id]);
  net_.emplace(
      std::move(graph), body.outputs,
      Values(body.inputs.begin() + flow.first_captured(), body.inputs.end()),
      NetOptions{{}, call.context.device, call.context.threads, call.optimizes},
      std::make_shared<ConstantCache>());
  if (net_->stages().empty()) return;
  const Stage& stage = net_->stages()[0];
  DOPPIO_ENFORCE(net_->stages().size() == 1,
                 "a shape in it depends on an output that is marked "
                 "kShapeOnly, but depends on data");
  for (const Stage::Input& input : stage.inputs)
    ports.push_back(port_named.at(stage.graph.names[input.value.id]));
  std::map<std::string, int> result_named;
  for (int k = 0; k < std::ssize(stage.outputs); ++k)
    result_named[stage.graph.names[stage.outputs[k].value.id]] = k;
  for (const std::string& name : output_names)
    results.push_back(result_named.at(name));
}

}  // namespace doppio::executor
