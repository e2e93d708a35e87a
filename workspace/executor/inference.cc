#include "doppio/workspace/executor/inference.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/log.h"
#include "doppio/core/parallel.h"
#include "doppio/core/text.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace {

// By node: whether a shape rule needs what it computes.
std::vector<bool> NeededAsValues(const Graph& graph) {
  std::vector<bool> values(graph.num_values()), nodes(graph.nodes.size());
  for (size_t n = nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    const Schema& schema = node.kind->schema;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      nodes[n] = nodes[n] || (node.outputs[i] && values[node.outputs[i].id] &&
                              !schema.output(i).Is(kShapeOnly));
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Port& port = schema.input(i);
      if (node.inputs[i] &&
          (port.Is(kValue) || (nodes[n] && !port.Is(kShapeOnly)))) {
        values[node.inputs[i].id] = true;
      }
    }
  }
  return nodes;
}

}  // namespace

bool Task::NeedsRun() const {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (Writes(i)) return true;
  }
  return node.kind->schema.has_effects;
}

Inference::Inference(const Graph& graph, const NetOptions& options,
                     std::vector<Fact> facts, const Values& results)
    : graph_(graph),
      options_(options),
      facts_(std::move(facts)),
      is_result_(graph.num_values()) {
  if (options_.threads <= 0) options_.threads = AvailableThreads();
  for (const Value result : results) is_result_[result.id] = true;
  const std::vector<bool> needed = NeededAsValues(graph);
  Mistakes mistakes;
  tasks.reserve(graph.nodes.size());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (std::ranges::any_of(node.inputs,
                            [&](Value v) { return v && !fact(v).type; })) {
      continue;
    }
    try {
      Task task = Prepare(node);
      if (WorthFolding(task, needed[n])) {
        Fold(task);
        DOPPIO_LOG("folded {} into a constant", graph.Place(node));
      } else {
        tasks.push_back(std::move(task));
      }
    } catch (const Error& error) {
      mistakes.Add(graph.Place(node) + ": " + error.what());
      for (const Value output : node.outputs) {
        if (output) fact(output) = {};
      }
    }
  }
  mistakes.ThrowIfAny();
}

const Device& Inference::WantedDevice(const Node& node) const {
  if (options_.device) return *options_.device;
  const NetDef& net = *graph_.source;
  const bool own = node.origin >= 0 && net.op(node.origin).has_device_option();
  const int type =
      (own ? net.op(node.origin).device_option() : net.device_option())
          .device_type();
  DOPPIO_ENFORCE(type == 0 || type == 1,
                 "device_type {} is neither the CPU (0) nor CUDA (1)", type);
  return type == 1 ? FindDevice("cuda") : CpuDevice();
}

Context Inference::ContextOf(const Node& node) const {
  const Device& device = WantedDevice(node);
  const bool can = device.is_host() || node.kind->schema.on_device;
  return {can ? &device : &CpuDevice(), options_.threads};
}

void Inference::LogHostTasks() const {
  if (!VLOG_IS_ON(1)) return;
  for (const Task& task : tasks) {
    const Device& wanted = WantedDevice(task.node);
    if (task.context.device == &wanted || !task.NeedsRun()) continue;
    DOPPIO_LOG("{} runs on the host: {} has no kernel for {}",
               graph_.Place(task.node), wanted.name,
               task.node.kind->schema.on_device ? "these inputs" : "it");
  }
}

const Tensor& Inference::HostValue(Value value, std::deque<Tensor>& storage) {
  const Tensor& held = fact(value).blob->tensor();
  assumed_.insert(fact(value).blob);
  if (&held.memory() == &HostMemory() && held.type() == type(value))
    return held;
  storage.push_back(held.To(HostMemory()));
  storage.back().Reshape(type(value).shape);
  return storage.back();
}

Task Inference::PrepareFor(Node node, const Context& context, bool may_derive) {
  const OperatorKind& kind = *node.kind;
  DOPPIO_ENFORCE(kind.prepare, "it has no definition for these arguments");
  std::optional<std::deque<Tensor>> storage;
  std::vector<Shapes::Input> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = node.inputs[i];
    if (!input) continue;
    // Packed weights are for the CPU's kernels.
    inputs[i] = {true, type(input), nullptr,
                 may_derive && fact(input).constant &&
                     !context.device->is_accelerator()};
    if (kind.schema.input(i).Is(kValue) && fact(input).blob) {
      inputs[i].value =
          &HostValue(input, storage ? *storage : storage.emplace());
    }
  }
  std::vector<Shapes::Output> outputs(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].wanted = node.outputs[i].id >= 0;
  }
  OperatorObject op = kind.Create(node.args);
  Shapes shapes(kind, context, std::move(inputs), std::move(outputs));
  kind.prepare(op.get(), shapes);
  const bool moves = shapes.stays_on_host() && !context.device->is_host();
  if (moves) {
    return PrepareFor(std::move(node), {&CpuDevice(), context.threads},
                      may_derive);
  }
  return {std::move(node), std::move(op), std::move(shapes), context};
}

Task Inference::Prepare(Node node) {
  const Context context = ContextOf(node);
  Task task = PrepareFor(std::move(node), context, true);
  for (size_t i = 0; i < task.node.outputs.size(); ++i) {
    const Shapes::Output& output = task.shapes.outputs()[i];
    const Value value = task.node.outputs[i];
    if (!value) continue;
    DOPPIO_ENFORCE(output.set, "with these inputs it has no output {}",
                   task.node.kind->schema.output(i).name);
    if (output.value) {
      SetConstant(value, *output.value);
      continue;
    }
    fact(value) =
        output.view_of < 0 ? Fact() : fact(task.node.inputs[output.view_of]);
    fact(value).type = output.type;
    EnforceFitsInMemory(
        CheckedMul(output.type.shape.size(), SizeOf(output.type.dtype)));
  }
  DOPPIO_ENFORCE(task.shapes.overload() || !task.NeedsRun(), "it has no Run");
  return task;
}

bool Inference::WorthFolding(const Task& task, bool needed_as_value) const {
  const Node& node = task.node;
  if (node.kind->is_random() || node.kind->schema.has_effects ||
      !task.NeedsRun()) {
    return false;
  }
  int64_t read = 0, written = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!task.Reads(i)) continue;
    if (!facts_[node.inputs[i].id].constant) return false;
    read += type(node.inputs[i]).bytes();
  }
  if (needed_as_value) return true;
  for (const Value output : node.outputs) {
    // A result would have to be copied out on every run.
    if (output && is_result(output)) return false;
    if (output) written += type(output).bytes();
  }
  // What grows is better made anew than kept.
  constexpr int64_t kAlwaysSmall = 64 << 10;
  return options_.optimize && written <= std::max(read, kAlwaysSmall);
}

void Inference::Fold(const Task& task) {
  const Node& node = task.node;
  const Context context = {
      task.context.device->is_host() ? task.context.device : &CpuDevice(),
      task.context.threads};
  const Task on_host = PrepareFor(node, context, false);
  const Schema& schema = node.kind->schema;
  std::vector<TensorView> inputs(
      std::max(node.inputs.size(), schema.inputs.size()));
  std::vector<TensorView> outputs(
      std::max(node.outputs.size(), schema.outputs.size()));
  std::deque<Tensor> storage;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value input = node.inputs[i];
    if (input) inputs[i] = {nullptr, nullptr, true, type(input)};
    if (!on_host.Reads(i)) continue;
    inputs[i].data = const_cast<void*>(HostValue(input, storage).raw());
  }
  std::vector<Tensor> results(node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!on_host.Writes(i)) continue;
    results[i].Reset(type(node.outputs[i]));
    outputs[i] = {results[i].raw(), nullptr, true, results[i].type()};
  }
  on_host.shapes.overload()->call(
      on_host.op.get(), context,
      {inputs.data(), outputs.data(), nullptr,
       static_cast<int>(node.inputs.size()), static_cast<int>(results.size())});
  for (size_t i = 0; i < results.size(); ++i) {
    if (on_host.Writes(i)) SetConstant(node.outputs[i], std::move(results[i]));
  }
}

void Inference::SetConstant(Value value, Tensor tensor) {
  Blob& blob = constants_.emplace_back();
  blob.mutable_tensor() = std::move(tensor);
  fact(value) = {blob.tensor().type(), &blob, true};
}

}  // namespace doppio
