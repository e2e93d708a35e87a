#include "doppio/workspace/onnx/imported_graph.h"

#include <algorithm>
#include <exception>

#include "doppio/core/error.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/outliner.h"
#include "doppio/workspace/onnx/import.h"
#include "doppio/workspace/onnx/node_probe.h"
#include "doppio/workspace/onnx/ranked_ops.h"
#include "doppio/workspace/onnx/sequence.h"

namespace doppio::onnx {
namespace {

// Appends the operator that makes the tensor.
void AppendFill(Graph& graph, const Tensor& tensor) {
  const Argument values =
      IsFloat(tensor.dtype())
          ? Argument("values", tensor.Cast(DType::kFloat64).ToVector<double>())
          : Argument("values", tensor.Cast(DType::kInt64).ToVector<int64_t>());
  const Argument dtype("dtype", tensor.dtype());
  if (tensor.shape().rank() > 0) {
    graph.Op("GivenTensorFill", {}, {{"shape", tensor.shape()}, dtype, values});
    return;
  }
  const Argument value = IsFloat(tensor.dtype())
                             ? Argument("value", values.floats()[0])
                             : Argument("value", values.ints()[0]);
  graph.Op("ConstantFill", {}, {dtype, value});
}

// A net spells out its name each time.
size_t EntriesOfOperand(RankedValue x) {
  return 1 + (x ? x->name.size() / 32 : 0);
}

// Drops the nodes that were appended in its time, if an exception ends that.
// Translation goes on after a mistake, and their outputs have no types.
class NodeRollback {
 public:
  explicit NodeRollback(Graph& graph)
      : graph_(graph), size_(graph.nodes.size()) {}
  ~NodeRollback() {
    if (std::uncaught_exceptions() > exceptions_) graph_.nodes.resize(size_);
  }
  NodeRollback(const NodeRollback&) = delete;
  NodeRollback& operator=(const NodeRollback&) = delete;

 private:
  Graph& graph_;
  size_t size_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace

ImportedGraph::ImportedGraph()
    : graph_(DefaultRegistry()), inference_(graph_, CpuDevice()) {}

void ImportedGraph::EnforceNotTooLarge() const {
  DOPPIO_ENFORCE(entries_ <= kMostEntries,
                 "its translation grows past {} operands and elements",
                 kMostEntries);
}

void ImportedGraph::CountEntries(size_t count) {
  entries_ += static_cast<int64_t>(count);
  EnforceNotTooLarge();
}

RankedValue ImportedGraph::Add(const RankedType& type, Value value) {
  CountEntries(16);
  DOPPIO_ENFORCE(type.rank >= 0 && type.rank <= Shape::kMaxRank,
                 "a tensor must have 0 to {} axes, got {}", Shape::kMaxRank,
                 type.rank);
  RankedValueData& added =
      values_.emplace_back(RankedValueData{type, this, value});
  if (added.rank == 0) added.size = 1;
  by_value_.resize(graph_.num_values());
  return by_value_[value.id] = &added;
}

RankedValue ImportedGraph::AddConstant(Tensor tensor, Value value) {
  const RankedValue added =
      Add({tensor.dtype(), tensor.shape().rank(), tensor.size()}, value);
  added->tensor = std::make_shared<Tensor>(std::move(tensor));
  return added;
}

RankedValue ImportedGraph::Input(const RankedType& type) {
  return Add(type, graph_.NewValue());
}

RankedValue ImportedGraph::Constant(Tensor tensor) {
  return AddConstant(std::move(tensor), graph_.NewValue());
}

RankedValue ImportedGraph::Weight(Tensor tensor) {
  const RankedValue weight = Constant(std::move(tensor));
  weight->is_weight = true;
  return weight;
}

RankedValue ImportedGraph::List(const RankedType& type, Sequence sequence) {
  if (const auto* items = std::get_if<RankedValues>(&sequence.form))
    CountEntries(items->size());
  const RankedValue list = Input({type.dtype, std::max(type.rank, 0)});
  list->rank = type.rank;
  list->sequence = std::make_shared<Sequence>(std::move(sequence));
  return list;
}

// Every operator takes float32. Of another type a run must not be the first to
// tell.
void ImportedGraph::CheckTypesOfLastNode() {
  const Node& node = graph_.nodes.back();
  if (node.inputs.empty() || !node.inputs[0] ||
      Widened(InputOf(node, 0)->dtype) == DType::kFloat32)
    return;
  std::vector<size_t> key = {reinterpret_cast<size_t>(node.kind),
                             node.args.Hash()};
  for (const Value x : node.inputs)
    key.push_back(x ? static_cast<size_t>(by_value_[x.id]->dtype) : kNumDTypes);
  if (!checked_.insert(std::move(key)).second) return;
  for (const int64_t extent : {1, 8}) {
    std::vector<Probed> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      const RankedValue x = InputOf(node, i);
      Ints extents(x->rank, 1);
      std::fill(extents.end() - std::min(x->rank, 3), extents.end(), extent);
      inputs[i] = x->is_constant() && x->size <= kSmall
                      ? Probed{x->tensor->type(), *x->tensor}
                      : Probed{{x->dtype, Shape(extents)}};
    }
    if (CheckTypes(node, std::move(inputs))) return;
  }
}

// Replaces it with constants. Returns none, and leaves it, unless it is
// deterministic and all its tensors are small constants.
RankedValues ImportedGraph::FoldLastNode() {
  const auto is_small_constant = [&](Value x) {
    return !x ||
           (by_value_[x.id]->is_constant() && by_value_[x.id]->size <= kSmall);
  };
  if (!std::ranges::all_of(graph_.nodes.back().inputs, is_small_constant))
    return {};
  const Node node = graph_.nodes.back();
  for (const Value x : node.inputs) {
    if (x && !inference_[x].blob)
      inference_.SetTensor(x, *by_value_[x.id]->tensor);
  }
  inference_.Extend(node);
  std::vector<Tensor> tensors;
  for (const Value y : node.outputs) {
    const TensorType* const type = inference_[y].type;
    if (!type || type->shape.size() > kSmall) return {};
    CountEntries(type->shape.size());
    std::optional<Tensor> elements = inference_.Elements(y);
    if (!elements) return {};
    tensors.push_back(std::move(*elements));
  }
  graph_.nodes.pop_back();
  RankedValues constants;
  for (size_t i = 0; i < tensors.size(); ++i)
    constants.push_back(AddConstant(std::move(tensors[i]), node.outputs[i]));
  return constants;
}

RankedValues ImportedGraph::Emit(std::string_view type,
                                 const RankedValues& inputs,
                                 const Arguments& args,
                                 const std::vector<RankedType>& results) {
  const NodeRollback rollback(graph_);
  Values operands;
  const Schema& schema = graph_.registry->Get(type).schema;
  for (const RankedValue x : inputs) {
    CountEntries(EntriesOfOperand(x));
    // A layer takes its weight as it is, or else the executor widens it.
    const size_t i = operands.size();
    const bool skips_cast = i > 0 && x && x->is_weight && x->node >= 0 &&
                            !schema.input(i).Is(kVariadic);
    operands.push_back(skips_cast ? graph_.nodes[x->node].inputs[0]
                       : x        ? x->value
                                  : Value());
  }
  const Values written =
      graph_.Op(type, operands, args, static_cast<int>(results.size()));
  RankedValues outputs = FoldLastNode();
  if (outputs.empty()) CheckTypesOfLastNode();
  for (size_t i = outputs.size(); i < results.size(); ++i) {
    outputs.push_back(Add(results[i], written[i]));
    outputs.back()->node = static_cast<int>(graph_.nodes.size()) - 1;
  }
  return outputs;
}

RankedValues ImportedGraph::Emit(ControlFlow flow, const RankedValues& inputs,
                                 const std::vector<RankedType>& results) {
  const NodeRollback rollback(graph_);
  Values operands;
  for (const RankedValue x : inputs) {
    CountEntries(EntriesOfOperand(x));
    operands.push_back(x->value);
  }
  const Values written = AppendControlNode(graph_, std::move(flow), operands);
  RankedValues outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back(Add(results[i], written[i]));
  return outputs;
}

Region ImportedGraph::Outline(size_t first, RankedValues& inputs,
                              const RankedValues& outputs) {
  Outliner outliner(graph_);
  Graph& inside = outliner.region.graph;
  const auto fill = [&](Value x) {
    if (!x || !by_value_[x.id]->is_constant() || outliner.Has(x)) return;
    // The first copy is the file's own.
    if (!filled_in_regions_.insert(x.id).second)
      CountEntries(by_value_[x.id]->tensor->size());
    AppendFill(inside, *by_value_[x.id]->tensor);
    outliner.Define(x, inside.nodes.back().outputs[0]);
  };
  for (const RankedValue x : inputs) outliner.Inside(x->value);
  for (size_t n = first; n < graph_.nodes.size(); ++n) {
    std::ranges::for_each(graph_.nodes[n].inputs, fill);
    outliner.Move(std::move(graph_.nodes[n]));
  }
  graph_.nodes.resize(first);
  for (const RankedValue y : outputs) {
    fill(y->value);
    outliner.region.outputs.push_back(outliner.Inside(y->value));
  }
  outliner.ForEachValue([&](Value value, Value own) {
    inside.names[own.id] = by_value_[value.id]->name;
  });
  for (size_t i = inputs.size(); i < outliner.inputs.size(); ++i)
    inputs.push_back(by_value_[outliner.inputs[i].id]);
  return std::move(outliner.region);
}

const Node* ImportedGraph::Producer(RankedValue x,
                                    std::string_view type) const {
  const Node* const node = x->node < 0 ? nullptr : &graph_.nodes[x->node];
  return node && node->type() == type ? node : nullptr;
}

const Tensor& ImportedGraph::ElementsOf(RankedValue x) {
  if (x->is_weight) read_tensors_.insert(x->tensor.get());
  return *x->tensor;
}

// Of all that translations took for granted of the model's inputs. They give
// scalars, which keep nothing large alive.
RankedValues ImportedGraph::EmitChecks() {
  RankedValues checks;
  const RankedType count = {DType::kInt64, 0};
  for (const RankedValue x : RankedValues(by_value_)) {
    if (x && x->is_input && read_tensors_.contains(x->tensor.get())) {
      SetStem(x->name);
      checks.push_back(
          Emit("EnsureValue", {x, Constant(*x->tensor)}, {}, {count})[0]);
    }
    if (x && (relied_on_.contains(x) || relied_on_.contains(nullptr)) &&
        std::ranges::any_of(x->declared, [](int64_t n) { return n >= 0; })) {
      SetStem(x->name);
      checks.push_back(
          Emit("Size", Emit("EnsureShape", {x}, {{"shape", x->declared}}, {*x}),
               {}, {count})[0]);
    }
  }
  return checks;
}

// Gives each constant that is used a node, just before its first reader.
void ImportedGraph::FillConstants(const Values& results) {
  std::vector<bool> filled(graph_.num_values());
  const auto fill = [&](const Values& values) {
    for (const Value x : values) {
      if (!x || !by_value_[x.id]->is_constant() || filled[x.id]) continue;
      filled[x.id] = true;
      AppendFill(graph_, *by_value_[x.id]->tensor);
      graph_.nodes.back().outputs = {x};
    }
  };
  for (Node& node : std::exchange(graph_.nodes, {})) {
    fill(node.inputs);
    graph_.nodes.push_back(std::move(node));
  }
  fill(results);
}

void ImportedGraph::NameValues(std::set<std::string> taken_names) {
  const std::vector<int> producers = Producers(graph_);
  auto next_stem = stems_.begin();
  std::string_view stem;
  int64_t count = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    for (; next_stem != stems_.end() && next_stem->first <= i; ++next_stem) {
      stem = next_stem->second;
      count = 0;
    }
    const int id = values_[i].value.id;
    std::string& name = graph_.names[id] = values_[i].name;
    while (name.empty() && producers[id] >= 0) {
      std::string numbered = fmt::format("{}/{}", stem, ++count);
      if (taken_names.insert(numbered).second) name = std::move(numbered);
    }
  }
}

NetAndWeights ImportedGraph::Finish(
    const std::vector<std::pair<std::string, RankedValue>>& outputs,
    std::set<std::string> taken_names) {
  Values results;
  const RankedValues checks = EmitChecks();
  for (auto [name, result] : outputs) {
    const RankedValue given = result;
    const bool is_fed =
        given->name == name && (given->is_weight || given->is_input);
    if (!is_fed) result = InItsOwnType(result);
    if (!is_fed && !checks.empty()) {
      Values inputs = {result->value};
      for (const RankedValue check : checks) inputs.push_back(check->value);
      result = Add(*result, graph_.Op("Provided", inputs));
    }
    if (result == given && given->name != name)
      result = Add(*result, graph_.Op("Copy", {result->value}));
    if (given->name == name) given->name.clear();
    result->name = name;
    results.push_back(result->value);
  }
  RemoveDeadNodes(graph_, results);
  FillConstants(results);
  NameValues(std::move(taken_names));

  NetAndWeights model = {ToNetDef(graph_)};
  for (const auto& [name, result] : outputs)
    model.net.add_external_output(name);
  const std::vector<bool> is_needed = Ancestors(graph_, results, Edges::kAll);
  for (RankedValueData& x : values_) {
    if (x.is_weight && x.node < 0 && is_needed[x.value.id])
      model.weights.emplace_back(x.name, std::move(*x.tensor));
  }
  return model;
}

}  // namespace doppio::onnx
