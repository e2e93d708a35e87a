#include "doppio/workspace/export/model.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/export/tensor_ops.h"
#include "doppio/workspace/export/translator.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/inference_form.h"

namespace doppio::exporter {
namespace {

// By value: the types that its readers take, as seen through views.
std::vector<DTypeSet> TypesTaken(const Graph& graph) {
  std::vector<DTypeSet> types(graph.num_values(), kAnyType);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ControlFlow* const flow = node->control.get();
    std::vector<DTypeSet> taken(node->inputs.size(), flow ? kAnyType : 0);
    for (size_t r = 0; flow && r < flow->regions.size(); ++r) {
      const Region& region = flow->regions[r];
      const std::vector<DTypeSet> inside = TypesTaken(region.graph);
      for (size_t i = 0; i < taken.size(); ++i) {
        if (region.inputs[i]) taken[i] &= inside[region.inputs[i].id];
      }
      if (flow->kind != ControlFlow::Kind::kScan)
        taken[0] = SetOf(DType::kBool);
    }
    for (size_t i = 0; i < taken.size(); ++i) {
      if (!node->inputs[i]) continue;
      // A composite operator has only its reference to tell.
      const OperatorKind& kind = *node->kind;
      for (const Overload& overload :
           kind.overloads.empty() ? kind.references : kind.overloads)
        taken[i] |= overload.signature.Input(i);
      if (i == 0 && node->schema().reshapes && node->outputs[0])
        taken[i] = types[node->outputs[0].id];
      if (taken[i] != 0) types[node->inputs[i].id] &= taken[i];
    }
  }
  return types;
}

// float32, unless the weights have float64 and no other floats.
DType PrecisionOf(const Graph& graph, const Workspace& workspace) {
  DType precision = DType::kFloat32;
  for (const std::string& name : graph.names) {
    const Blob* const blob = workspace.FindBlob(name);
    if (!blob || !blob->is_parameter() || !IsFloat(blob->type().dtype))
      continue;
    if (blob->type().dtype != DType::kFloat64) return DType::kFloat32;
    precision = DType::kFloat64;
  }
  return precision;
}

DType LikeliestType(DTypeSet types, DType precision) {
  if (types & (SetOf(DType::kFloat32) | SetOf(DType::kFloat64)))
    return precision;
  if (types & SetOf(DType::kInt64)) return DType::kInt64;
  return types == SetOf(DType::kBool) ? DType::kBool : precision;
}

Values OutputsOf(Graph& graph, const Workspace& workspace,
                 const std::vector<std::string>& names) {
  Values outputs;
  for (const std::string& name : names) {
    DOPPIO_ENFORCE(graph.Last(name) || workspace.Has(name),
                   "the net has no blob \"{}\"{}", name,
                   Suggestion(name, graph.names));
    outputs.push_back(graph.Read(name));
  }
  return outputs;
}

// Gives the output's name to the node that writes it, or else to a copy.
void NameOutput(Ref y, const std::string& name, file::Graph& graph) {
  y->writer->Append("Identity", {y}, {}).add_output(name);
  auto& nodes = *graph.mutable_node();
  if (nodes.size() < 2) return;
  file::Node& before = nodes[nodes.size() - 2];
  if (before.output_size() != 1 || before.output(0) != y->name) return;
  // A later output may still read the old name.
  before.set_output(0, name);
  nodes.rbegin()->set_input(0, name);
  nodes.rbegin()->set_output(0, y->name);
}

}  // namespace

file::Model WriteModel(const Workspace& workspace, const NetDef& net,
                       const std::vector<InputPort>& inputs,
                       const std::vector<std::string>& outputs) {
  const Registry& registry = workspace.registry();
  Graph graph = ToGraph(InferenceForm(net, registry), registry);
  const Values results = OutputsOf(graph, workspace, outputs);
  const std::vector<DTypeSet> taken_whole = TypesTaken(graph);
  ReduceToTranslations(graph, results);
  const std::vector<DTypeSet> taken_by_parts = TypesTaken(graph);
  const std::vector<bool> needed = Ancestors(graph, results, Edges::kAll);

  file::Model model;
  model.set_ir_version(OnnxWriter::kIrVersion);
  model.set_producer_name("Doppio");
  model.add_opset_import()->set_version(OnnxWriter::kOpset);
  file::Graph& written = *model.mutable_graph();
  written.set_name(net.name().empty() ? "net" : net.name());
  std::set<std::string> reserved(outputs.begin(), outputs.end()), input_names;
  for (const InputPort& input : inputs) reserved.insert(input.name);
  OnnxWriter writer(written, std::move(reserved));

  const DType precision = PrecisionOf(graph, workspace);
  Refs values(graph.num_values());
  std::map<int64_t, std::string> labels;
  for (const auto& [name, dtype, extents] : inputs) {
    const Value fed = graph.Fed(name);
    if (!fed || !needed[fed.id] || values[fed.id]) continue;
    Ints dims = extents;
    for (int64_t& extent : dims) extent = extent < 0 ? kUnknown : extent;
    const Ref x = values[fed.id] = writer.NewValue(
        dtype.value_or(LikeliestType(
            taken_whole[fed.id] & taken_by_parts[fed.id], precision)),
        dims, name);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (IsOpen(dims[axis]))
        labels[x->dims[axis]] = fmt::format("{}_{}", name, axis);
    }
    OnnxWriter::Declare(x, *written.add_input(), labels);
    input_names.insert(name);
  }

  Mistakes mistakes;
  for (int id = 0; id < std::ssize(values); ++id) {
    const std::string& name = graph.names[id];
    if (values[id] || !needed[id] || graph.Fed(name) != Value{id}) continue;
    if (!workspace.Has(name)) {
      mistakes.Add(fmt::format("the net reads \"{}\", which is neither among "
                               "the weights nor an input with a shape",
                               name),
                   ErrorCode::kNotFound);
      continue;
    }
    const Value last = graph.Last(name);
    if (last.id != id && needed[last.id]) {
      mistakes.Add(
          fmt::format("the net updates \"{}\", and ONNX keeps no "
                      "state; make it an input and an output",
                      name));
    }
    values[id] = writer.Constant(workspace.Fetch(name), name);
  }
  const Refs ends = Translate(writer, graph, values, results, mistakes);
  mistakes.ThrowIfAny();

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::ranges::find(outputs, outputs[i]) != outputs.begin() + i) continue;
    // ONNX writes each name once.
    const std::string name = input_names.contains(outputs[i])
                                 ? writer.UniqueName(outputs[i] + "_out")
                                 : outputs[i];
    NameOutput(ends[i], name, written);
    file::ValueInfo& port = *written.add_output();
    OnnxWriter::Declare(ends[i], port, labels);
    port.set_name(name);
  }
  writer.Finish();
  return model;
}

}  // namespace doppio::exporter
