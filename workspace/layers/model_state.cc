#include "doppio/workspace/layers/model_state.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/inspect/input_types.h"

namespace doppio::layers {
namespace {

// "x, w", for messages.
std::string NamesOf(const Graph& graph, const Values& values) {
  std::vector<std::string> names;
  for (const Value value : values)
    names.push_back(value ? graph.names[value.id] : "");
  return Join(names);
}

}  // namespace

void ModelState::EnforceFree(const std::string& name) const {
  DOPPIO_ENFORCE(!name.empty(), "a blob needs a name");
  DOPPIO_ENFORCE(!entries.contains(name), "the model already has a blob \"{}\"",
                 name);
}

Symbol ModelState::Find(const std::string& name) {
  if (!entries.contains(name)) {
    std::vector<std::string> names;
    for (const auto& [known, entry] : entries) names.push_back(known);
    Fail(ErrorCode::kNotFound, "the model has no blob \"{}\"{}", name,
         Suggestion(name, names));
  }
  Symbol symbol;
  symbol.model_ = shared_from_this();
  symbol.id_ = entries.at(name).value.id;
  return symbol;
}

ModelState::Entry& ModelState::EntryOf(const Symbol& symbol) {
  DOPPIO_ENFORCE(&symbol.model() == this, "\"{}\" belongs to another model",
                 symbol.name());
  const auto found = entries.find(graph.names[symbol.id_]);
  DOPPIO_ENFORCE(found != entries.end() && found->second.value.id == symbol.id_,
                 "the symbol comes from a layer that failed");
  return found->second;
}

Value ModelState::AddFed(const std::string& name, Role role) {
  EnforceFree(name);
  return entries.emplace(name, Entry{graph.NewValue(name), role})
      .first->second.value;
}

Symbol ModelState::AddInput(const std::string& name, const TensorType& type) {
  inference.SetInput(AddFed(name, Role::kInput), type);
  input_names.push_back(name);
  net_is_current_ = false;
  return Find(name);
}

void ModelState::AddOutput(const Symbol& symbol, const std::string& name) {
  Entry entry = EntryOf(symbol);
  if (entry.role == Role::kComputed) entry.role = Role::kOutput;
  entries.erase(std::exchange(graph.names[entry.value.id], name));
  entries.emplace(name, entry);
  output_names.push_back(name);
  net_is_current_ = false;
}

void ModelState::AddWeights(const OperatorDef& fill, const Tensor& tensor) {
  inference.SetTensor(AddFed(fill.output(0), Role::kWeights), tensor);
  workspace.FeedParameter(fill.output(0), tensor.To(device->memory()));
  *init.add_op() = fill;
}

Value ModelState::ValueOf(const std::string& name,
                          std::string_view reader) const {
  if (name.empty()) return {};
  DOPPIO_ENFORCE(entries.contains(name),
                 "{} reads \"{}\", which the model lacks", reader, name);
  return entries.at(name).value;
}

Node ModelState::NewNode(std::string_view type,
                         const std::vector<std::string>& inputs,
                         const std::vector<std::string>& outputs,
                         const Arguments& args) {
  DOPPIO_ENFORCE(!graph.registry->Get(type).schema.is_internal,
                 ErrorCode::kNotFound, "a net cannot name the operator \"{}\"",
                 type);
  Values operands;
  for (const std::string& name : inputs)
    operands.push_back(ValueOf(name, type));
  graph.Op(type, operands, args, static_cast<int>(outputs.size()));
  Node node = std::move(graph.nodes.back());
  graph.nodes.pop_back();
  for (size_t i = 0; i < outputs.size(); ++i) {
    DOPPIO_ENFORCE(std::ranges::count(outputs, outputs[i]) == 1,
                   "{} writes {} twice", type, outputs[i]);
    graph.names[node.outputs[i].id] = outputs[i];
  }
  return node;
}

void ModelState::Infer(const Node& node) {
  try {
    inference.Extend(node);
  } catch (const Error& error) {
    if (node.is_original) throw;
    // The graph has no net by which to name the node's blobs.
    Error named(error.cause(), error.code());
    const std::string& part = error.places().front();
    named.AddContext(fmt::format(
        "{}({}) -> {}{}", node.type(), NamesOf(graph, node.inputs),
        NamesOf(graph, node.outputs),
        part == node.type() || part == "Formula" ? "" : ", in its " + part));
    throw std::move(named);
  }
  for (const Value output : node.outputs) {
    DOPPIO_ENFORCE(!output || inference[output].type,
                   "only a run can tell the shape that {} gives, and a model "
                   "needs it now",
                   node.type());
  }
}

void ModelState::AddOperator(std::string_view type,
                             const std::vector<std::string>& inputs,
                             const std::vector<std::string>& outputs,
                             const Arguments& args) {
  AddNode(NewNode(type, inputs, outputs, args));
}

void ModelState::AddNode(Node node) {
  for (Value& input : node.inputs) {
    if (input) input = ValueOf(graph.names[input.id], node.type());
  }
  Infer(node);
  for (const Value output : node.outputs) {
    const auto old =
        output ? entries.find(graph.names[output.id]) : entries.end();
    if (old == entries.end()) continue;
    const TensorType& type = *inference[output].type;
    DOPPIO_ENFORCE(old->second.role == Role::kWeights &&
                       *inference[old->second.value].type == type,
                   "{} may overwrite only weights, and with their type, but "
                   "writes {} to \"{}\"",
                   node.type(), type.ToString(), old->first);
  }
  for (const Value output : node.outputs) {
    if (output)
      entries.try_emplace(graph.names[output.id],
                          Entry{output, Role::kComputed});
  }
  graph.nodes.push_back(std::move(node));
  node_layers_.push_back(calls.empty() ? Call() : calls.back());
  net_is_current_ = false;
}

TensorType ModelState::TypeOfFill(const OperatorDef& fill) {
  const Node node =
      NewNode(fill.type(), {fill.input().begin(), fill.input().end()},
              {fill.output(0)}, ArgumentsOf(fill));
  Infer(node);
  return *inference[node.outputs[0]].type;
}

std::string ModelState::NumberedName(
    const std::string& prefix, int least,
    const std::function<bool(const std::string&)>& taken) {
  int& number = last_numbers_.try_emplace(prefix, least).first->second;
  while (taken(prefix + std::to_string(number))) ++number;
  return prefix + std::to_string(number);
}

ModelState::Mark ModelState::mark() const {
  return {graph.nodes.size(), init.op_size(), graph.num_values(),
          paths_in_order.size()};
}

void ModelState::RollBack(const Mark& mark) {
  graph.nodes.resize(mark.nodes);
  node_layers_.resize(mark.nodes);
  net_is_current_ = false;
  for (; init.op_size() > mark.fills; init.mutable_op()->RemoveLast())
    workspace.MutableBlob(init.op().rbegin()->output(0)).Clear();
  std::erase_if(entries, [&](const auto& entry) {
    return entry.second.value.id >= mark.values;
  });
  for (; paths_in_order.size() > mark.paths; paths_in_order.pop_back())
    paths.erase(paths_in_order.back());
  last_numbers_.clear();
  std::erase_if(layers, [&](const auto& layer) {
    return !paths.contains(layer.second.first_path);
  });
}

NetDef ModelState::ToNet(const std::vector<bool>* kept,
                         const std::vector<std::string>& outputs) const {
  const auto is_kept = [&](Value value) { return value && (*kept)[value.id]; };
  NetDef all = ToNetDef(graph), net;
  for (int i = 0; i < all.op_size(); ++i) {
    if (kept && std::ranges::none_of(graph.nodes[i].outputs, is_kept)) continue;
    OperatorDef& def = *net.add_op() = std::move(*all.mutable_op(i));
    if (!node_layers_[i].path.empty())
      inspect::Annotate(def, node_layers_[i].path, node_layers_[i].type);
  }
  for (const std::string& name : input_names) {
    const Value input = entries.at(name).value;
    if (!kept || is_kept(input))
      inspect::DeclareInput(net, name, *inference[input].type);
  }
  for (const std::string& name : outputs) net.add_external_output(name);
  return net;
}

const NetDef& ModelState::WholeNet() const {
  const std::scoped_lock lock(net_mutex_);
  if (!net_is_current_) net_ = ToNet(nullptr, output_names);
  net_is_current_ = true;
  return net_;
}

NetDef ModelState::NetFor(const std::vector<std::string>& outputs) const {
  Values results;
  for (const std::string& name : outputs)
    results.push_back(entries.at(name).value);
  const std::vector<bool> kept = Ancestors(graph, results, Edges::kAll);
  return ToNet(&kept, outputs);
}

std::string LineOf(const std::source_location& where) {
  const std::string_view file = where.file_name();
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), where.line());
}

}  // namespace doppio::layers
