#include "doppio/workspace/compile/lowering.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/compile/rules.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/passes/passes.h"

namespace doppio::codegen {
namespace {

const Rule* FindRule(std::string_view type) {
  for (const Rules table :
       {ElementwiseRules(), MoveRules(), ProductRules(), WindowRules(),
        ReductionRules(), IndexingRules(), ClassificationRules(),
        LinearAlgebraRules(), QuantizedRules(), RankingRules()}) {
    for (const Rule& rule : table) {
      if (HasWord(rule.types, type)) return &rule;
    }
  }
  return nullptr;
}

// C has no narrow floats. Whatever has such a type was a weight, so it is exact
// in float32.
TensorType AsStored(TensorType type) {
  if (IsFloat(type.dtype)) type.dtype = Widened(type.dtype);
  return type;
}

bool IsWeightOfBytes(const TensorType& type) {
  return SizeOf(type.dtype) == 1 && type.dtype != DType::kBool &&
         type.shape.size() >= 64;
}

Values Present(Values values) {
  std::erase(values, Value());
  return values;
}

}  // namespace

Lowering::Lowering(Graph graph, const Emitter& emitter, Reports reports)
    : graph_(std::move(graph)),
      emitter_(emitter),
      reports_(reports),
      inference_(graph_, {.device = &CpuDevice(), .threads = 1}),
      widening_(graph_, inference_) {}

void Lowering::Simplify(Graph& graph, const Values& results, bool is_net) {
  ExpandComposites(graph);
  if (is_net) NumberRandomNodes(graph);
  RemoveDeadNodes(graph, Present(results));
  passes::LiftLoopInvariants(graph);
  if (std::ranges::none_of(graph.nodes, &Node::works_on_blobs))
    passes::MergeCommonSubexpressions(graph, Present(results));
}

Lowering::Known& Lowering::known(Value value) {
  if (value.id >= std::ssize(known_)) known_.resize(value.id + 1);
  return known_[value.id];
}

void Lowering::Bind(Value value, const Operand& operand) {
  const Buffer& buffer = emitter_.p.buffer(operand.buffer);
  const bool is_constant =
      buffer.kind == Buffer::kConstant && operand.offset.is_constant();
  known(value) = {operand, buffer.name,
                  is_constant && IsWeightOfBytes(operand.type)};
  if (!is_constant) return inference_.SetInput(value, operand.type);
  Blob& blob = blobs_.emplace_back();
  blob.mutable_tensor() = Tensor::Borrow(
      operand.dtype(), operand.shape(),
      static_cast<char*>(const_cast<void*>(buffer.elements.raw())) +
          operand.offset.offset * SizeOf(operand.dtype()));
  inference_.SetWeight(value, blob);
}

std::optional<TensorType> Lowering::TypeOf(Value value) const {
  if (!value || !inference_[value].type) return std::nullopt;
  return AsStored(*inference_[value].type);
}

Operand Lowering::OperandOf(Value value) {
  if (!value) return {};
  Known& own = known(value);
  if (const Blob* const blob = inference_[value].blob; blob && !own.operand) {
    const TensorType type = *TypeOf(value);
    Tensor elements = blob->tensor().Cast(type.dtype);
    elements.Reshape(type.shape);
    own.operand = emitter_.Constant(own.name, std::move(elements));
  }
  return own.operand;
}

void Lowering::Run(const Values& results) { LowerNodes(Present(results)); }

// Takes the graph's nodes out of it.
void Lowering::LowerNodes(const Values& results) {
  const std::vector<bool> live = LiveValues(graph_, results, Edges::kElements);
  for (Node& node : std::exchange(graph_.nodes, {})) {
    std::vector<bool> wanted;
    for (const Value output : node.outputs)
      wanted.push_back(output && live[output.id]);
    Lower(std::move(node), wanted);
  }
}

void Lowering::Lower(Node node, const std::vector<bool>& wanted) {
  try {
    for (const Node& cast : widening_.Apply(node)) LowerWidened(cast, {true});
    if (node.control) return LowerRegions(node, wanted);
    LowerWidened(node, wanted);
  } catch (const Error& error) {
    Report(reports_.unsupported, node, error);
    // Its readers may have more to report.
    for (const Value output : node.outputs) {
      const std::optional<TensorType> type = TypeOf(output);
      if (type && HasCForm(*type) && !OperandOf(output))
        known(output).operand = emitter_.Temporary("", *type);
    }
  }
}

// Null if its outputs stay unknown. It computes all that it can, since a shape
// rule may ask for it.
const PreparedOperator* Lowering::Infer(const Node& node, bool is_live) {
  bool is_known = node.is_pure();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value input = node.inputs[i];
    if (!input) continue;
    if (!inference_[input].type) return nullptr;
    is_known &= !node.Reads(i) || inference_[input].blob;
    DOPPIO_ENFORCE(!node.InputIs(i, kValue) || inference_[input].blob,
                   "its input {} decides a shape, so it must be constant",
                   node.schema().input(i).name);
  }
  const PreparedOperator* prepared = nullptr;
  try {
    prepared =
        inference_.Infer(node, is_live ? Purpose::kRun : Purpose::kShapes);
    if (is_known) inference_.Infer(node, Purpose::kValues);
  } catch (const Error& error) {
    if (prepared && !is_live) return prepared;
    Report(reports_.invalid, node, error);
    return nullptr;
  }
  return prepared;
}

// Whether a node on constants is to stay, because its result would take far
// more room than they do. So weights of 8 bits stay so.
bool Lowering::IsBetterComputed(const Node& node,
                                const PreparedOperator& prepared) {
  if (prepared.multiply_adds > 0 ||
      (!FindRule(node.type()) && !node.kind->expand))
    return false;
  const std::optional<TensorType> y = TypeOf(node.outputs.at(0));
  bool widens_bytes = false;
  for (size_t i = 0; y && i < node.inputs.size(); ++i) {
    widens_bytes |= node.Reads(i) && known(node.inputs[i]).is_compact &&
                    SizeOf(y->dtype) > 1 &&
                    y->shape.size() >= TypeOf(node.inputs[i])->shape.size();
  }
  if (widens_bytes) known(node.outputs[0]).is_compact = true;
  // Weights of fewer bits are unpacked to bytes, which vectors can read.
  return widens_bytes || (prepared.expands && !node.inputs.empty() &&
                          node.Reads(0) && !known(node.inputs[0]).is_compact);
}

// A constant is called after the largest that it is made from.
void Lowering::NameConstants(const Node& node) {
  std::string name = EmitterFor(node).name;
  int64_t largest = 1;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.Reads(i) || !inference_[node.inputs[i]].blob) continue;
    const int64_t size = TypeOf(node.inputs[i])->shape.size();
    if (size <= largest) continue;
    largest = size;
    name = known(node.inputs[i]).name;
  }
  for (const Value output : node.outputs) {
    if (!output || !inference_[output].blob) continue;
    known(output).name = name;
    known(output).is_compact = IsWeightOfBytes(*TypeOf(output));
  }
}

void Lowering::LowerWidened(const Node& node, const std::vector<bool>& wanted) {
  const auto any = [](const std::vector<bool>& flags) {
    return std::ranges::count(flags, true) > 0;
  };
  const bool is_live = node.has_effects() || any(wanted);
  DOPPIO_ENFORCE(!node.works_on_blobs(), "{} has no form in C", node.type());
  const PreparedOperator* const prepared = Infer(node, is_live);
  if (!prepared) return;
  NameConstants(node);
  const bool stays = prepared->needs_run && !node.has_effects() &&
                     IsBetterComputed(node, *prepared);
  std::vector<bool> written(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Value output = node.outputs[i];
    const int viewed = prepared->outputs[i].pattern.view_of;
    if (output && viewed >= 0) {
      known(output) = known(node.inputs[viewed]);
      if (Operand& operand = known(output).operand)
        operand = operand.As(TypeOf(output)->shape);
    }
    written[i] = wanted[i] && prepared->outputs[i].is_written() &&
                 (stays || !inference_[output].blob);
  }
  if (any(written) || node.has_effects()) Compute(node, written);
}

void Lowering::Compute(const Node& node, const std::vector<bool>& wanted) {
  const Rule* const rule = FindRule(node.type());
  DOPPIO_ENFORCE(rule || node.kind->expand, "{} has no form in C", node.type());
  if (rule) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.Reads(i) && !OperandOf(node.inputs[i])) return;
    }
    return rule->lower(Site(*this, node, wanted));
  }
  graph_.nodes = {node};
  bool is_first = true;
  ExpandNodes(graph_, [&](const Node& part) {
    return std::exchange(is_first, false) || part.kind->is_composite();
  });
  DOPPIO_ENFORCE(
      graph_.nodes.size() > 1 || graph_.nodes.at(0).kind != node.kind,
      "{} has no form in C with these arguments", node.type());
  const Values results = Selected(node.outputs, wanted);
  RemoveDeadNodes(graph_, results);
  LowerNodes(results);
}

std::string Lowering::PlaceOf(const Node& node) const {
  const std::string own = graph_.Place(node);
  return emitter_.place.empty() ? own : emitter_.place + ": " + own;
}

void Lowering::Report(Mistakes& mistakes, const Node& node, Error error) {
  // The parts of one operator's expansion would each say much the same.
  if (node.origin < 0 || node.origin != last_reported_)
    mistakes.Add(PlaceOf(node), std::move(error));
  last_reported_ = node.origin;
}

Emitter Lowering::EmitterFor(const Node& node) const {
  Emitter emitter = emitter_;
  emitter.place = PlaceOf(node);
  if (node.origin < 0) return emitter;
  const OperatorDef& def = graph_.source->op(node.origin);
  emitter.origin = def.type();
  const auto named = std::ranges::find_if(
      def.output(), [](const std::string& name) { return !name.empty(); });
  emitter.name = named != def.output().end() ? *named
                 : def.input_size() > 0      ? def.input(0)
                                             : def.type();
  return emitter;
}

Site::Site(Lowering& lowering, const Node& node,
           const std::vector<bool>& wanted)
    : Emitter(lowering.EmitterFor(node)),
      node(node),
      lowering_(lowering),
      wanted_(wanted) {}

const Shape& Site::shape(int i) const {
  return lowering_.inference_[node.inputs[i]].type->shape;
}

DType Site::dtype(int i) const {
  return lowering_.TypeOf(node.inputs[i])->dtype;
}

const TensorType& Site::out_type(int i) const {
  return *lowering_.inference_[node.outputs[i]].type;
}

std::optional<Tensor> Site::elements(int i) const {
  const Blob* const blob = lowering_.inference_[node.inputs[i]].blob;
  if (!blob) return std::nullopt;
  Tensor copy = blob->tensor().To(HostMemory());
  copy.Reshape(shape(i));
  return copy;
}

Operand Site::out(int i) const {
  const Value output = node.outputs[i];
  Operand& operand = lowering_.known(output).operand;
  if (operand) return operand;
  Emitter named = *this;
  if (const std::string& own = lowering_.graph_.names[output.id]; !own.empty())
    named.name = own;
  return operand = named.Temporary("", *lowering_.TypeOf(output));
}

void Site::SetOutput(int i, const Operand& operand) const {
  if (wants(i))
    lowering_.known(node.outputs[i]).operand = operand.As(out_shape(i));
}

std::vector<Operand> Site::Op(std::string_view op_type,
                              const std::vector<Operand>& inputs,
                              const Arguments& args, int count) const {
  Graph& graph = lowering_.graph_;
  Values values;
  for (const Operand& input : inputs) {
    values.push_back(input ? graph.NewValue() : Value());
    if (input) lowering_.Bind(values.back(), input);
  }
  graph.origin = node.origin;
  const Values outputs = graph.Op(op_type, values, args, count);
  ExpandComposites(graph);
  lowering_.LowerNodes(outputs);
  std::vector<Operand> results;
  for (const Value output : outputs) {
    results.push_back(lowering_.OperandOf(output));
    DOPPIO_ENFORCE(results.back(), "its {} has no form in C", op_type);
  }
  return results;
}

Operand Site::RandomState() const {
  DOPPIO_ENFORCE(lowering_.random_state_,
                 "compiled code draws no random numbers in a loop or a branch");
  return lowering_.random_state_;
}

}  // namespace doppio::codegen
