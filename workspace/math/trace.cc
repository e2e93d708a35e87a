#include "doppio/workspace/math/trace.h"

#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/probe.h"
#include "doppio/workspace/graph/written_at.h"
#include "doppio/workspace/math/call_site.h"

namespace doppio::math {
namespace {

// A constant with more elements is not written out in the net.
constexpr int64_t kMostWrittenOut = 1024;

thread_local Trace* active_trace = nullptr;

// In the form that reads best as text.
Argument AsValues(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (IsComplex(dtype) || dtype == DType::kUInt64) return {"values", tensor};
  if (IsFloat(dtype))
    return {"values", tensor.Cast(DType::kFloat64).ToVector<double>()};
  return {"values", tensor.Cast(DType::kInt64).ToVector<int64_t>()};
}

// "Add(float32 [2], float32 [3])"
std::string Signature(std::string_view type, const Symbols& inputs) {
  std::vector<std::string> types;
  for (const Symbol& x : inputs)
    types.push_back(x.empty() ? "none" : x.ToString());
  return fmt::format("{}({})", type, Join(types));
}

}  // namespace

Trace::Activation::Activation(Trace& trace)
    : outer_(std::exchange(active_trace, &trace)) {}
Trace::Activation::~Activation() { active_trace = outer_; }

Trace* Trace::For(const Symbols& operands) {
  if (active_trace) return active_trace;
  for (const Symbol& x : operands) {
    if (x.empty() || x.is_constant()) continue;
    Trace* const trace = x.data().trace.get();
    trace->EnforceLive(x);
    if (trace->model() != trace)
      Refuse("the symbol belongs to a function that another thread is tracing");
    return trace;
  }
  return nullptr;
}

Trace::Trace() : graph(DefaultRegistry()), source_(std::make_shared<NetDef>()) {
  graph.source = source_;
}
Trace::~Trace() = default;

Trace::Known& Trace::known(Value value) {
  if (value.id >= std::ssize(known_)) known_.resize(graph.num_values());
  return known_[value.id];
}

const ArrayType* Trace::KnownType(Value value) const {
  return value.id < std::ssize(known_) && known_[value.id].type
             ? &*known_[value.id].type
             : nullptr;
}

void Trace::SetType(Value value, ArrayType type) {
  LabelOpenExtents(type.extents);
  known(value).type = std::move(type);
}

Symbol Trace::SymbolOf(Value value) {
  const std::optional<ArrayType>& type = known(value).type;
  if (!type)
    Refuse("only a run can tell the type of \"{}\"", graph.names[value.id]);
  return Symbol(std::make_shared<const SymbolData>(
      SymbolData{*type, shared_from_this(), value}));
}

void Trace::EnforceLive(const Symbol& symbol) const {
  if (!known_[symbol.data().value.id].type)
    Refuse("the symbol comes from a layer that failed");
}

Value Trace::ValueOf(const Symbol& symbol) {
  if (symbol.empty()) return {};
  const SymbolData& data = symbol.data();
  if (data.constant && data.constant->size() <= kMostWrittenOut)
    return Constant(data.constant);
  if (data.trace) data.trace->EnforceLive(symbol);
  return data.trace.get() == this ? data.value : Adopt(symbol);
}

Value Trace::Constant(const std::shared_ptr<const Tensor>& tensor) {
  std::string key = tensor->type().ToString();
  if (tensor->size() > 0)
    key.append(static_cast<const char*>(tensor->raw()), tensor->bytes());
  Value& value = constants_[std::move(key)];
  if (value) return value;
  Arguments args = {{"shape", tensor->shape()}, AsValues(*tensor)};
  if (tensor->dtype() != DType::kFloat32) args.Set({"dtype", tensor->dtype()});
  const Value output = graph.NewValue();
  Append(
      {&graph.registry->Get("GivenTensorFill"), {}, {output}, std::move(args)},
      {ToArrayType(tensor->type())});
  known(output).elements = tensor;
  return value = output;
}

std::optional<ArrayTypes> Trace::Infer(const Node& node, bool guesses) {
  std::vector<const ArrayType*> inputs;
  for (const Value input : node.inputs) {
    if (input && !known(input).type) return std::nullopt;
    inputs.push_back(input ? &*known(input).type : nullptr);
  }
  return result_types_.Of(
      node, inputs, [&](size_t i) { return ElementsOf(node.inputs[i]); },
      guesses);
}

Symbols Trace::Apply(std::string_view type, const Symbols& inputs,
                     const Arguments& args, int count, const ArrayType* stated,
                     const Symbols& updated) {
  Values operands, overwritten;
  bool is_open = false;
  for (const Symbol& x : inputs) {
    operands.push_back(ValueOf(x));
    is_open |= !x.empty() && TypeOf(x).has_open_extents();
  }
  for (const Symbol& x : updated) overwritten.push_back(ValueOf(x));
  Node node;
  std::optional<ArrayTypes> types;
  try {
    DOPPIO_ENFORCE(!graph.registry->Get(type).schema.is_internal,
                   ErrorCode::kNotFound,
                   "a net cannot name the operator \"{}\"", type);
    DOPPIO_ENFORCE(count >= 0 && count <= 1 << 20, "it cannot have {} outputs",
                   count);
    graph.Op(type, operands, args, count + static_cast<int>(updated.size()));
    node = std::move(graph.nodes.back());
    graph.nodes.pop_back();
    if (!stated || !is_open) types = Infer(node, !stated);
    if (!types && stated) types.emplace(count, *stated);
    DOPPIO_ENFORCE(types, "only a run can tell the rank of its result");
    for (size_t i = 0; i < updated.size(); ++i) {
      const ArrayType &before = TypeOf(updated[i]),
                      &after = (*types)[count + i];
      DOPPIO_ENFORCE(before.dtype == after.dtype &&
                         MayMatch(before.extents, after.extents),
                     "it writes {} to weights that are {}", after.ToString(),
                     before.ToString());
    }
  } catch (const Error& error) {
    Error placed(error.cause(), error.code());
    placed.AddContext(Signature(type, inputs));
    CallSite::Throw(std::move(placed));
  }
  if (stated) (*types)[0].is_weak = stated->is_weak;
  if (stated) (*types)[0].label = stated->label;
  Symbols results = Append(std::move(node), *types, overwritten);
  results.resize(count);
  return results;
}

Symbols Trace::Apply(ControlFlow flow, const Symbols& inputs,
                     const ArrayTypes& types) {
  Values operands, outputs(types.size());
  for (const Symbol& x : inputs) operands.push_back(ValueOf(x));
  for (Value& output : outputs) output = graph.NewValue();
  return Append(ControlNode(std::move(flow), operands, outputs, -1), types);
}

Symbols Trace::Append(Node node, const ArrayTypes& types,
                      const Values& updated) {
  OperatorDef def = MakeOperator(node.type(), {}, {}, node.args);
  if (const std::string line = CallSite::Line(); !line.empty())
    SetWrittenAt(def, line);
  if (const Trace* const whole = model()) whole->Annotate(def);
  Admit(node, updated);
  node.origin = source_->op_size();
  node.is_original = true;
  *source_->add_op() = std::move(def);
  Symbols results;
  for (size_t i = 0; i < types.size(); ++i) {
    SetType(node.outputs[i], types[i]);
    results.push_back(SymbolOf(node.outputs[i]));
  }
  Push(std::move(node));
  return results;
}

void Trace::Push(Node node) {
  for (const Value output : node.outputs) {
    if (output) known(output).node = static_cast<int>(graph.nodes.size());
  }
  graph.nodes.push_back(std::move(node));
}

// What lies between its inputs and its results needs no types.
Symbols Trace::Inline(const Region& region, const Symbols& inputs,
                      const ArrayTypes& types) {
  Values here(region.graph.num_values());
  for (size_t i = 0; i < inputs.size(); ++i)
    here[region.inputs[i].id] = ValueOf(inputs[i]);
  const int first_origin = source_->op_size();
  source_->mutable_op()->MergeFrom(region.graph.source->op());
  for (Node node : region.graph.nodes) {
    if (node.origin >= 0) node.origin += first_origin;
    for (Value& input : node.inputs) {
      if (input) input = here[input.id];
    }
    for (Value& output : node.outputs) {
      if (output) output = here[output.id] = graph.NewValue();
    }
    Admit(node, {});
    Push(std::move(node));
  }
  Symbols results;
  for (size_t i = 0; i < types.size(); ++i) {
    const Value result = here[region.outputs[i].id];
    if (!known(result).type) SetType(result, types[i]);
    results.push_back(SymbolOf(result));
  }
  return results;
}

const Tensor* Trace::ElementsOf(Value value, int depth) {
  constexpr int kMostDepth = 64;
  Known& own = known(value);
  if (own.elements || own.has_no_elements || depth > kMostDepth)
    return own.elements.get();
  own.has_no_elements = true;
  if (!own.outer.empty()) {
    const SymbolData& outer = own.outer.data();
    if (outer.trace) outer.trace->ElementsOf(outer.value, depth + 1);
    own.elements =
        outer.trace ? outer.trace->known(outer.value).elements : outer.constant;
    return own.elements.get();
  }
  if (own.node < 0) return nullptr;
  const Node& node = graph.nodes[own.node];
  if (!node.is_pure() || node.control) return nullptr;
  std::vector<Probed> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    const std::optional<ArrayType>& type = known(node.inputs[i]).type;
    if (!type || type->has_open_extents()) return nullptr;
    inputs[i].type = {type->dtype, Shape(type->extents)};
    if (!node.Reads(i)) continue;
    const Tensor* const elements = ElementsOf(node.inputs[i], depth + 1);
    if (!elements) return nullptr;
    inputs[i].elements = *elements;
  }
  try {
    std::optional<std::vector<Probed>> results =
        Probe(node, inputs, IncrementalInference::kMostElements);
    for (size_t i = 0; results && i < results->size(); ++i) {
      if (std::optional<Tensor>& elements = (*results)[i].elements)
        known(node.outputs[i]).elements =
            std::make_shared<const Tensor>(std::move(*elements));
    }
  } catch (const Error&) {
    return nullptr;  // It is for a run to fail, if one comes this way.
  }
  return own.elements.get();
}

void Trace::Truncate(size_t num_nodes, int num_values) {
  graph.nodes.resize(num_nodes);
  for (int id = num_values; id < std::ssize(known_); ++id) known_[id] = {};
  const auto is_gone = [&](const auto& entry) {
    return entry.second.id >= num_values;
  };
  std::erase_if(constants_, is_gone);
  std::erase_if(extents, is_gone);
}

}  // namespace doppio::math
