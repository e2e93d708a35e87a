#include "doppio/workspace/layers/model_state.h"

#include <algorithm>
#include <locale>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/probe.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/math/call_site.h"

namespace doppio::layers {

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
  return SymbolOf(entries.at(name).value);
}

ModelState::Entry& ModelState::EntryOf(const Symbol& symbol) {
  DOPPIO_ENFORCE(!symbol.empty(), "the symbol is empty");
  const Value value = ValueOf(symbol);
  return entries.at(graph.names[value.id]);
}

Symbol ModelState::AddFed(const std::string& name, Role role,
                          math::ArrayType type) {
  EnforceFree(name);
  DOPPIO_ENFORCE(type.rank() <= Shape::kMaxRank &&
                     std::ranges::all_of(type.extents,
                                         [](int64_t n) { return n >= kOpen; }),
                 "\"{}\" needs at most {} extents, each open or not negative",
                 name, Shape::kMaxRank);
  const Value value = graph.NewValue(name);
  entries.emplace(name, Entry{value, role});
  SetType(value, std::move(type));
  net_is_current_ = false;
  return SymbolOf(value);
}

Symbol ModelState::AddInput(const InputSpec& spec, bool is_example) {
  DOPPIO_ENFORCE(calls.empty(), "a layer cannot add an input");
  const Symbol input =
      AddFed(spec.name, is_example ? Role::kExample : Role::kInput,
             {spec.dtype, spec.extents, spec.is_number});
  input_names.push_back(spec.name);
  has_example_shapes |= is_example;
  return input;
}

Symbol ModelState::AddWeights(const std::string& name, const Tensor& tensor,
                              Role role,
                              const std::optional<Extents>& extents) {
  const Extents own = tensor.shape();
  DOPPIO_ENFORCE(math::MayMatch(own, extents.value_or(own)),
                 "\"{}\" must be {}, but starts as {}", name,
                 math::AsText(extents.value_or(own)), tensor.shape());
  const Symbol weights =
      AddFed(name, role, {tensor.dtype(), extents.value_or(own)});
  workspace.FeedParameter(name, tensor.To(device->memory()));
  weight_names.push_back(name);
  // A shape rule may read them, as QuantileEncode's does its boundaries.
  if (role != Role::kState && role != Role::kParameter &&
      tensor.size() <= IncrementalInference::kMostElements)
    known(ValueOf(weights)).elements =
        std::make_shared<const Tensor>(tensor.To(HostMemory()));
  return weights;
}

void ModelState::AddOutput(const Symbol& symbol, const std::string& name) {
  DOPPIO_ENFORCE(calls.empty(), "a layer cannot add an output");
  EnforceFree(name);
  Entry entry = EntryOf(symbol);
  if (entry.role != Role::kComputed)
    entry = EntryOf(Apply("Copy", {symbol}, {}, 1, &math::TypeOf(symbol))[0]);
  entries.erase(std::exchange(graph.names[entry.value.id], name));
  entries.emplace(name, Entry{entry.value, Role::kOutput});
  net_is_current_ = false;
}

Value ModelState::Adopt(const Symbol& symbol) {
  if (!symbol.is_constant())
    math::Refuse("a symbol, {}, belongs to another model or function",
                 symbol.ToString());
  const Tensor& tensor = symbol.value();
  const size_t hash =
      std::hash<std::string_view>()({static_cast<const char*>(tensor.raw()),
                                     static_cast<size_t>(tensor.bytes())});
  for (auto [same, end] = large_constants_.equal_range(hash); same != end;
       ++same) {
    if (workspace.Fetch(same->second) == tensor)
      return entries.at(same->second).value;
  }
  const std::string name =
      NumberedName("constant.", 1,
                   [&](const std::string& n) { return entries.contains(n); });
  large_constants_.emplace(hash, name);
  return ValueOf(AddWeights(name, tensor, Role::kConstant));
}

void ModelState::Annotate(OperatorDef& def) const {
  if (!calls.empty())
    inspect::Annotate(def, calls.back().path, calls.back().type);
}

void ModelState::Admit(Node& node, const Values& updated) {
  for (const Value weights : updated) {
    const std::string& name = graph.names[weights.id];
    const Role role = entries.at(name).role;
    if ((role != Role::kWeights && role != Role::kParameter) ||
        std::ranges::count(updated, weights) > 1)
      math::Refuse(
          "{} may overwrite only weights, and each once, but writes \"{}\"",
          node.type(), name);
  }
  const std::string prefix =
      (calls.empty() ? SnakeCase(node.type()) : calls.back().path) + ".";
  const size_t count = node.outputs.size() - updated.size();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value output = node.outputs[i];
    if (!output) continue;
    std::string& name = graph.names[output.id];
    name = i < count
               ? NumberedName(
                     prefix, 1,
                     [&](const std::string& n) { return entries.contains(n); })
               : graph.names[updated[i - count].id];
    entries.try_emplace(name, Entry{output, Role::kComputed});
  }
  net_is_current_ = false;
}

TensorType ModelState::TypeOfFill(const OperatorDef& fill) const {
  Graph alone(*graph.registry);
  alone.Op(fill.type(), {}, ArgumentsOf(fill));
  const std::optional<std::vector<Probed>> types = Probe(alone.nodes[0], {});
  DOPPIO_ENFORCE(types, "only a run can tell the shape that {} gives",
                 fill.type());
  return (*types)[0].type;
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
          paths_in_order.size(), weight_names.size()};
}

void ModelState::RollBack(const Mark& mark) {
  Truncate(mark.nodes, mark.values);
  net_is_current_ = false;
  while (init.op_size() > mark.fills) init.mutable_op()->RemoveLast();
  for (; weight_names.size() > mark.weights; weight_names.pop_back())
    workspace.MutableBlob(weight_names.back()).Clear();
  std::erase_if(entries, [&](const auto& entry) {
    return entry.second.value.id >= mark.values;
  });
  std::erase_if(large_constants_, [&](const auto& constant) {
    return !entries.contains(constant.second);
  });
  for (; paths_in_order.size() > mark.paths; paths_in_order.pop_back())
    paths.erase(paths_in_order.back());
  last_numbers_.clear();
  std::erase_if(layers, [&](const auto& layer) {
    return !paths.contains(layer.second.first_path);
  });
}

std::string SnakeCase(std::string_view type) {
  std::string name;
  const std::locale& ascii = std::locale::classic();
  char previous = 0;
  for (const char c : type) {
    if (std::isupper(c, ascii) && std::islower(previous, ascii)) name += '_';
    name += std::tolower(c, ascii);
    previous = c;
  }
  return name;
}

}  // namespace doppio::layers
