#include "doppio/workspace/inspect/net_shapes.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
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

void AddInferred(IncrementalInference& inference, NetShapes& shapes);

NetShapes ShapesOfRegion(IncrementalInference& outside, const NetShapes& outer,
                         const Node& node, int index) {
  const Region& region = node.control->regions[index];
  NetShapes shapes = {region.graph};
  shapes.is_parameter.resize(region.graph.num_values());
  for (size_t i = node.control->first_captured(); i < node.inputs.size(); ++i)
    shapes.is_parameter[region.inputs[i].id] =
        outer.is_parameter[node.inputs[i].id];
  std::optional<RegionInference> inside;
  try {
    inside.emplace(outside, node, index);
  } catch (const Error&) {
    // It is not the branch for these inputs, and is shown without shapes.
    Graph graph = region.graph;
    IncrementalInference nothing(graph, outside.device());
    AddInferred(nothing, shapes);
    return shapes;
  }
  AddInferred(inside->inference(), shapes);
  return shapes;
}

// For a node that no plan covers. An If counts its costlier branch, and a While
// nothing, since only a run tells its steps.
double MultiplyAddsOfRegions(const NetShapes& shapes, const Node& node) {
  double most = 0;
  for (const NetShapes& region : shapes.regions[node.origin]) {
    most = std::max(most, std::accumulate(region.multiply_adds.begin(),
                                          region.multiply_adds.end(), 0.0));
  }
  const ControlFlow& flow = *node.control;
  if (!flow.is_loop()) return most;
  if (flow.num_scanned == 0) return 0;
  const auto& sequence = shapes.types[node.inputs[flow.num_carried].id];
  return sequence ? most * static_cast<double>(sequence->shape[0]) : 0;
}

void AddInferred(IncrementalInference& inference, NetShapes& shapes) {
  for (int id = 0; id < shapes.graph.num_values(); ++id) {
    const TensorType* const type = inference[{id}].type;
    shapes.types.push_back(type ? std::optional(*type) : std::nullopt);
  }
  const size_t count = shapes.graph.nodes.size();
  shapes.multiply_adds.resize(count);
  shapes.devices.resize(count);
  shapes.regions.resize(count);
  // A part of an expansion that is there only for its shape never runs.
  std::vector<bool> is_needed(shapes.graph.num_values(), true);
  is_needed.resize(inference.graph().num_values());
  const auto needed = [&](Value value) { return value && is_needed[value.id]; };
  for (const auto& [node, op] : std::views::reverse(inference.steps())) {
    if (!node.has_effects() && std::ranges::none_of(node.outputs, needed))
      continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.Reads(i)) is_needed[node.inputs[i].id] = true;
    }
    if (!op) continue;
    shapes.multiply_adds[node.origin] += op->multiply_adds;
    if (op->needs_run)
      shapes.devices[node.origin].insert(op->context.device->name);
  }
  for (const Node& node : shapes.graph.nodes) {
    if (!node.control) continue;
    for (int i = 0; i < std::ssize(node.control->regions); ++i) {
      shapes.regions[node.origin].push_back(
          ShapesOfRegion(inference, shapes, node, i));
    }
    if (node.works_on_blobs())
      shapes.multiply_adds[node.origin] = MultiplyAddsOfRegions(shapes, node);
  }
}

}  // namespace

NetShapes InferShapes(const NetDef& net, const Workspace& workspace,
                      const NamedTypes& stand_ins, const Device& device) {
  NetShapes shapes = {ToGraph(net, workspace.registry())};
  Graph graph = shapes.graph;
  ExpandForDevice(graph, &device);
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

  AddInferred(inference, shapes);
  shapes.peak_bytes = PeakBytes(inference);
  return shapes;
}

std::optional<NetShapes> TryShapes(const NetDef& net,
                                   const Workspace& workspace) {
  const std::vector<std::string> read = BlobsRead(net);
  for (const int64_t extent : {16, 224}) {  // A short text, and an image.
    NamedTypes stand_ins;
    for (const Declaration& declared : net.declaration()) {
      const std::string& name = declared.name();
      if (workspace.Has(name) || std::ranges::count(read, name) == 0) continue;
      std::vector<int64_t> extents(declared.dims().begin(),
                                   declared.dims().end());
      std::ranges::replace(extents, -1, extent);
      stand_ins[name] = {FromDataType(declared.data_type()), Shape(extents)};
    }
    try {
      return InferShapes(net, workspace, stand_ins, CpuDevice());
    } catch (const Error&) {
      if (stand_ins.empty()) break;
    }
  }
  return std::nullopt;
}

}  // namespace doppio::inspect
