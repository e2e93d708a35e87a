#include "doppio/workspace/inspect/net_shapes.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/shape_program.h"

namespace doppio::layers {
namespace {

constexpr char kInputShapes[] = "input_shapes";

DType ParseDType(std::string_view name) {
  std::vector<std::string> names;
  for (int i = 0; i < kNumDTypes; ++i) {
    if (names.emplace_back(Name(static_cast<DType>(i))) == name)
      return static_cast<DType>(i);
  }
  Fail("the type \"{}\" is none of {}", name, Join(names));
}

TensorType ParseType(std::string_view text) {
  TensorType type;
  if (const size_t colon = text.find(':'); colon != text.npos) {
    type.dtype = ParseDType(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    int64_t extent = 0;
    const auto [stop, error] =
        std::from_chars(text.data() + start, text.data() + end, extent);
    DOPPIO_ENFORCE(error == std::errc() && stop == text.data() + end,
                   "\"{}\" is not a shape such as 1x3x28x28", text);
    type.shape = type.shape.Append(extent);
    start = end + 1;
  }
  return type;
}

int64_t PeakBytes(const Inference& inference, const ShapeProgram& program) {
  const Graph& graph = inference.graph();
  const size_t count = graph.nodes.size();
  // By value. A view keeps its owner alive.
  std::vector<int> owner(graph.num_values());
  std::iota(owner.begin(), owner.end(), 0);
  std::vector<size_t> last(owner.size());
  std::vector<std::pair<Value, size_t>> births;
  for (size_t n = 0; n < count; ++n) {
    const Node& node = graph.nodes[n];
    const PreparedOperator* const op = program.prepared()[node.id];
    if (!op) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.Reads(i)) last[owner[node.inputs[i].id]] = n;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      const int viewed = op->outputs[i].pattern.view_of;
      if (viewed >= 0) owner[output.id] = owner[node.inputs[viewed].id];
      if (op->outputs[i].is_written())
        births.emplace_back(output, last[output.id] = n);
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

}  // namespace

NetShapes InferShapes(const NetDef& net, const Workspace& workspace,
                      const NamedTypes& stand_ins, bool all_integers,
                      const Device& device) {
  NetShapes shapes = {ToGraph(net, workspace.registry())};
  Graph graph = shapes.graph;
  ExpandComposites(graph);

  const NamedTypes declared = DeclaredInputs(net);
  for (const auto& [name, type] : stand_ins) {
    DOPPIO_ENFORCE(
        graph.Fed(name) || std::ranges::count(net.external_input(), name),
        "the net has no input \"{}\"{}", name, Suggestion(name, graph.names));
  }
  Inference inference(graph, {.device = &device, .optimize = all_integers});
  shapes.is_parameter.resize(graph.num_values());
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    if (stand_ins.contains(name)) {
      inference.SetInput(value, stand_ins.at(name));
    } else if (blob && blob->is_tensor()) {
      // Shape rules may read any blob that is there.
      inference.SetWeight(value, *blob);
      shapes.is_parameter[value.id] = blob->is_parameter();
    } else if (declared.contains(name)) {
      inference.SetInput(value, declared.at(name));
    } else if (!blob) {
      shapes.missing.push_back(name);
    }
  }
  std::ranges::sort(shapes.missing);

  const ShapeProgram program(graph, inference);
  for (const Node& node : graph.nodes) {
    const auto folds_to_integers = [&](Value v) {
      return v && inference[v].folds && !IsFloat(inference[v].type->dtype);
    };
    if (all_integers && std::ranges::any_of(node.outputs, folds_to_integers))
      InContext(graph.Place(node),
                [&] { inference.Infer(node, Purpose::kValues); });
  }
  for (int id = 0; id < shapes.graph.num_values(); ++id) {
    const ValueInfo& info = inference[{id}];
    shapes.types.push_back(info.type ? std::optional(*info.type)
                                     : std::nullopt);
    if (all_integers && info.blob && !IsFloat(info.type->dtype)) {
      shapes.integers[id] = info.blob->tensor().To(HostMemory());
      shapes.integers[id].Reshape(info.type->shape);
    }
  }
  shapes.multiply_adds.resize(net.op_size());
  shapes.devices.resize(net.op_size());
  for (const Node& node : graph.nodes) {
    const PreparedOperator* const op = program.prepared()[node.id];
    if (!op) continue;
    shapes.multiply_adds[node.origin] += op->multiply_adds;
    if (op->needs_run)
      shapes.devices[node.origin].insert(op->context.device->name);
  }
  shapes.peak_bytes = PeakBytes(inference, program);
  return shapes;
}

NamedTypes ParseTypes(const std::vector<std::string>& items) {
  NamedTypes types;
  for (const std::string& item : items) {
    const size_t equals = item.rfind('=');
    DOPPIO_ENFORCE(equals != item.npos && equals > 0,
                   "\"{}\" is not NAME=SHAPE, as in X=1x4", item);
    const std::string name = item.substr(0, equals);
    DOPPIO_ENFORCE(!types.contains(name), "\"{}\" is given two shapes", name);
    types[name] =
        InContext(item, [&] { return ParseType(item.substr(equals + 1)); });
  }
  return types;
}

void DeclareInput(NetDef& net, const std::string& name,
                  const TensorType& type) {
  std::vector<std::string> extents;
  for (const int64_t extent : type.shape)
    extents.push_back(std::to_string(extent));
  const auto found =
      std::ranges::find(*net.mutable_arg(), kInputShapes, &ArgumentDef::name);
  ArgumentDef& list =
      found == net.mutable_arg()->end() ? *net.add_arg() : *found;
  list.set_name(kInputShapes);
  list.add_strings(
      fmt::format("{}={}:{}", name, Join(extents, "x"), type.dtype));
  net.add_external_input(name);
}

NamedTypes DeclaredInputs(const NetDef& net) {
  const auto list =
      std::ranges::find(net.arg(), kInputShapes, &ArgumentDef::name);
  if (list == net.arg().end()) return {};
  return InContext(kInputShapes, [&] {
    return ParseTypes({list->strings().begin(), list->strings().end()});
  });
}

}  // namespace doppio::layers
