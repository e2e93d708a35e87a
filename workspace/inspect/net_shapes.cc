#include "doppio/workspace/inspect/net_shapes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/inspect/input_types.h"

namespace doppio::inspect {
namespace {

int64_t PeakBytes(const IncrementalInference& inference) {
  const Graph& graph = inference.graph();
  const size_t count = inference.steps().size();
  // By value. A view keeps its owner alive.
  std::vector<int> owner(graph.num_values());
  std::iota(owner.begin(), owner.end(), 0);
  std::vector<size_t> last(owner.size());
  std::vector<std::pair<Value, size_t>> births;
  for (size_t n = 0; n < count; ++n) {
    const auto& [node, op] = inference.steps()[n];
    if (!op) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.Reads(i)) last[owner[node.inputs[i].id]] = n;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      const int viewed = op->outputs[i].pattern.view_of;
      if (viewed >= 0) owner[output.id] = owner[node.inputs[viewed].id];
      if (!op->outputs[i].is_written()) continue;
      last[output.id] = n;
      births.emplace_back(output, n);
    }
  }
  for (const std::string& name : graph.source->external_output()) {
    if (const Value result = graph.Last(name)) last[owner[result.id]] = count;
  }
  std::vector<int64_t> change(count + 2);
  for (const auto& [value, first] : births) {
    change[first] += inference[value].type->bytes();
    change[last[value.id] + 1] -= inference[value].type->bytes();
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

// Tells the inference of the blobs that the net reads.
void SetFedValues(const Workspace& workspace, const NamedTypes& stand_ins,
                  IncrementalInference& inference, NetShapes& shapes) {
  const Graph& graph = inference.graph();
  for (const auto& [name, type] : stand_ins) {
    DOPPIO_ENFORCE(graph.Fed(name) ||
                       std::ranges::count(graph.source->external_input(), name),
                   ErrorCode::kNotFound, "the net has no input \"{}\"{}", name,
                   Suggestion(name, graph.names));
  }
  const NamedTypes declared = DeclaredInputs(*graph.source);
  const std::vector<bool> decides_shapes = NeededByShapeRules(graph);
  shapes.is_parameter.resize(shapes.graph.num_values());
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    if (stand_ins.contains(name)) {
      inference.SetInput(value, stand_ins.at(name));
    } else if (blob && blob->is_tensor()) {
      const Tensor& tensor = blob->tensor();
      shapes.is_parameter[value.id] = blob->is_parameter();
      if (!decides_shapes[value.id]) {
        inference.SetInput(value, tensor.type());
      } else if (tensor.size() <= IncrementalInference::kMostElements) {
        inference.SetTensor(value, tensor);
      } else {
        // A shape rule may read it, but nothing is computed from it.
        inference.SetInputValue(value, tensor);
      }
    } else if (declared.contains(name)) {
      inference.SetInput(value, declared.at(name));
    } else if (!blob) {
      shapes.missing.push_back(name);
    }
  }
  std::ranges::sort(shapes.missing);
}

}  // namespace

NetShapes InferShapes(const NetDef& net, const Workspace& workspace,
                      const NamedTypes& stand_ins, const Device& device) {
  NetShapes shapes = {ToGraph(net, workspace.registry())};
  Graph graph = shapes.graph;
  ExpandComposites(graph);
  IncrementalInference inference(graph, device);
  SetFedValues(workspace, stand_ins, inference, shapes);
  Mistakes mistakes;
  for (const Node& node : std::exchange(graph.nodes, {})) {
    try {
      inference.Extend(node);
    } catch (const Error& error) {
      mistakes.Add(error);
    }
  }
  mistakes.ThrowIfAny();

  for (int id = 0; id < shapes.graph.num_values(); ++id) {
    const TensorType* const type = inference[{id}].type;
    shapes.types.push_back(type ? std::optional(*type) : std::nullopt);
  }
  shapes.multiply_adds.resize(net.op_size());
  shapes.devices.resize(net.op_size());
  for (const auto& [node, op] : inference.steps()) {
    if (!op) continue;
    shapes.multiply_adds[node.origin] += op->multiply_adds;
    if (op->needs_run)
      shapes.devices[node.origin].insert(op->context.device->name);
  }
  shapes.peak_bytes = PeakBytes(inference);
  return shapes;
}

}  // namespace doppio::inspect
