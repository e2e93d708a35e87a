#include "doppio/workspace/layers/net_shapes.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "doppio/core/error.h"
#include "doppio/core/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/executor/inference.h"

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

// Drops the nodes that cannot be prepared before a run, which leaves their
// outputs, and all that follows from them, without a type.
void DropUnforeseeable(Graph& graph, const std::vector<Fact>& facts) {
  std::vector<bool> foreseen(facts.size());
  for (size_t id = 0; id < facts.size(); ++id)
    foreseen[id] = facts[id].constant;
  for (Node& node : graph.nodes) {
    const Schema& schema = node.kind->schema;
    bool prepares = !node.kind->run_on_blobs;
    bool folds = !node.kind->is_random() && !schema.has_effects;
    for (size_t i = 0; prepares && i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (!input || foreseen[input.id]) continue;
      prepares = !schema.input(i).Is(kValue) || facts[input.id].blob;
      folds &= schema.input(i).Is(kShapeOnly);
    }
    for (size_t i = 0; prepares && i < node.outputs.size(); ++i) {
      if (node.outputs[i])
        foreseen[node.outputs[i].id] = folds || schema.output(i).Is(kShapeOnly);
    }
    if (!prepares) node.kind = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return !node.kind; });
}

int64_t PeakBytes(const Inference& inference) {
  const Graph& graph = inference.graph();
  const std::vector<Task>& tasks = inference.tasks;
  // By value. A view keeps its owner alive.
  std::vector<int> owner(inference.num_values());
  std::iota(owner.begin(), owner.end(), 0);
  std::vector<size_t> last(owner.size());
  std::vector<std::pair<Value, size_t>> births;
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Node& node = tasks[t].node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (tasks[t].Reads(i)) last[owner[node.inputs[i].id]] = t;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      const int viewed = tasks[t].shapes.outputs()[i].view_of;
      if (output && viewed >= 0)
        owner[output.id] = owner[node.inputs[viewed].id];
      if (tasks[t].Writes(i)) births.emplace_back(output, last[output.id] = t);
    }
  }
  for (const std::string& name : graph.source->external_output()) {
    if (const Value result = graph.Last(name))
      last[owner[result.id]] = tasks.size();
  }
  std::vector<int64_t> change(tasks.size() + 2);
  for (const auto& [value, first] : births) {
    change[first] += inference.type(value).bytes();
    change[last[value.id] + 1] -= inference.type(value).bytes();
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
  ExpandNodes(graph, [](const Node& n) { return n.kind->is_composite(); });

  const NamedTypes declared = DeclaredInputs(net);
  for (const auto& [name, type] : stand_ins) {
    DOPPIO_ENFORCE(
        graph.Fed(name) || std::ranges::count(net.external_input(), name),
        "the net has no input \"{}\"{}", name, Suggestion(name, graph.names));
  }
  std::vector<Fact> facts(graph.num_values());
  shapes.is_parameter.resize(facts.size());
  for (const auto& [name, value] : graph.fed) {
    const Blob* blob = workspace.FindBlob(name);
    Fact& fact = facts[value.id];
    if (stand_ins.contains(name)) {
      fact.type = stand_ins.at(name);
    } else if (blob && blob->is_tensor()) {
      // Only what is constant can be folded, so data never is.
      fact = {blob->tensor().type(), blob,
              !IsFloat(blob->tensor().dtype()) ||
                  (blob->is_parameter() && !all_integers)};
      shapes.is_parameter[value.id] = blob->is_parameter();
    } else if (declared.contains(name)) {
      fact.type = declared.at(name);
    } else if (!blob) {
      shapes.missing.push_back(name);
    }
  }
  std::ranges::sort(shapes.missing);

  DropUnforeseeable(graph, facts);
  Inference inference(graph, {.device = &device, .optimize = all_integers},
                      std::move(facts), {});
  for (int id = 0; id < shapes.graph.num_values(); ++id) {
    const Fact& fact = inference.fact({id});
    shapes.types.push_back(fact.type);
    if (all_integers && fact.constant && !IsFloat(fact.type->dtype)) {
      shapes.integers[id] = fact.blob->tensor().To(HostMemory());
      shapes.integers[id].Reshape(fact.type->shape);
    }
  }
  shapes.multiply_adds.resize(net.op_size());
  shapes.devices.resize(net.op_size());
  for (const Task& task : inference.tasks) {
    shapes.multiply_adds[task.node.origin] += task.shapes.multiply_adds();
    if (task.NeedsRun())
      shapes.devices[task.node.origin].insert(task.context.device->name);
  }
  shapes.peak_bytes = PeakBytes(inference);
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
