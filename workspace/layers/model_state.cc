#include "doppio/workspace/layers/model_state.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/inspect/net_shapes.h"

namespace doppio::layers {

void ModelState::EnforceFree(const std::string& name) const {
  DOPPIO_ENFORCE(!name.empty(), "a blob needs a name");
  DOPPIO_ENFORCE(!ids.contains(name), "the model already has a blob \"{}\"",
                 name);
}

Symbol ModelState::Add(Entry entry) {
  EnforceFree(entry.name);
  ids[entry.name] = next_id;
  return Find(entries.emplace(next_id++, std::move(entry)).first->second.name);
}

Symbol ModelState::Find(const std::string& name) {
  if (!ids.contains(name)) {
    std::vector<std::string> names;
    for (const auto& [known, id] : ids) names.push_back(known);
    Fail("the model has no blob \"{}\"{}", name, Suggestion(name, names));
  }
  Symbol symbol;
  symbol.model_ = shared_from_this();
  symbol.id_ = ids.at(name);
  return symbol;
}

ModelState::Entry& ModelState::EntryOf(const Symbol& symbol) {
  DOPPIO_ENFORCE(&symbol.model() == this, "\"{}\" belongs to another model",
                 symbol.name());
  DOPPIO_ENFORCE(entries.contains(symbol.id_),
                 "the symbol comes from a layer that failed");
  return entries.at(symbol.id_);
}

std::vector<ModelState::Entry> ModelState::Infer(const OperatorDef& def) const {
  Workspace known(&workspace);
  NamedTypes stand_ins;
  for (const std::string& name : def.input()) {
    if (name.empty()) continue;
    DOPPIO_ENFORCE(ids.contains(name), "{} reads \"{}\", which the model lacks",
                   def.type(), name);
    const Entry& entry = entries.at(ids.at(name));
    if (entry.value) {
      known.Feed(name, *entry.value);
    } else if (entry.role != Role::kWeights) {
      stand_ins[name] = entry.type;
    }
  }
  const NetShapes shapes = [&] {
    try {
      return InferShapes(MakeNet({def}), known, stand_ins, true);
    } catch (const Error& error) {
      // Its number in a net of one operator would only mislead.
      const std::string_view message = error.what(), number = "op 0 ";
      Fail("{}",
           message.substr(message.starts_with(number) ? number.size() : 0));
    }
  }();
  std::vector<Entry> outputs;
  for (const Value output : shapes.graph.nodes[0].outputs) {
    if (!output) continue;
    DOPPIO_ENFORCE(shapes.types[output.id],
                   "only a run can tell the shape that {} gives, and a model "
                   "needs it now",
                   def.type());
    outputs.push_back({shapes.graph.names[output.id], *shapes.types[output.id],
                       Role::kComputed});
    if (shapes.integers.contains(output.id))
      outputs.back().value = shapes.integers.at(output.id);
  }
  return outputs;
}

void ModelState::Append(const OperatorDef& def) {
  std::vector<Entry> outputs = Infer(def);
  std::erase_if(outputs, [&](const Entry& output) {
    if (!ids.contains(output.name)) return false;
    const Entry& old = entries.at(ids.at(output.name));
    DOPPIO_ENFORCE(old.role == Role::kWeights && old.type == output.type,
                   "{} may overwrite only weights, and with their type, but "
                   "writes {} to \"{}\"",
                   def.type(), output.type.ToString(), old.name);
    return true;
  });
  for (Entry& output : outputs) Add(std::move(output));
  for (const auto* names : {&def.input(), &def.output()}) {
    for (const std::string& name : *names) {
      if (!name.empty())
        entries.at(ids.at(name)).operators.push_back(net.op_size());
    }
  }
  *net.add_op() = def;
}

std::string ModelState::NumberedName(
    const std::string& prefix, int least,
    const std::function<bool(const std::string&)>& taken) {
  int& number = last_numbers.try_emplace(prefix, least).first->second;
  while (taken(prefix + std::to_string(number))) ++number;
  return prefix + std::to_string(number);
}

void ModelState::AddWeights(const OperatorDef& fill, const Tensor& tensor) {
  Add({fill.output(0), tensor.type(), Role::kWeights});
  workspace.FeedParameter(fill.output(0), tensor.To(device->memory()));
  *init.add_op() = fill;
}

ModelState::Mark ModelState::mark() const {
  return {net.op_size(), init.op_size(), next_id, paths_in_order.size()};
}

void ModelState::RollBack(const Mark& mark) {
  while (net.op_size() > mark.operators) net.mutable_op()->RemoveLast();
  while (init.op_size() > mark.fills) init.mutable_op()->RemoveLast();
  for (auto it = entries.lower_bound(mark.next_id); it != entries.end();
       it = entries.erase(it)) {
    ids.erase(it->second.name);
    if (it->second.role == Role::kWeights)
      workspace.MutableBlob(it->second.name).Clear();
  }
  for (; paths_in_order.size() > mark.paths; paths_in_order.pop_back())
    paths.erase(paths_in_order.back());
  last_numbers.clear();
  std::erase_if(layers, [&](const auto& layer) {
    return !paths.contains(layer.second.first_path);
  });
}

NetDef ModelState::NetFor(const std::vector<std::string>& outputs) const {
  std::set<std::string> needed(outputs.begin(), outputs.end());
  NetDef part;
  for (int i = net.op_size(); i-- > 0;) {
    const OperatorDef& def = net.op(i);
    // An update of weights does not make an operator an ancestor.
    if (std::ranges::none_of(def.output(), [&](const std::string& name) {
          return !name.empty() && needed.contains(name) &&
                 entries.at(ids.at(name)).role != Role::kWeights;
        }))
      continue;
    needed.insert(def.input().begin(), def.input().end());
    *part.add_op() = def;
  }
  std::reverse(part.mutable_op()->pointer_begin(),
               part.mutable_op()->pointer_end());
  for (const std::string& name : net.external_input()) {
    if (needed.contains(name))
      DeclareInput(part, name, entries.at(ids.at(name)).type);
  }
  for (const std::string& name : outputs) part.add_external_output(name);
  return part;
}

std::string LineOf(const std::source_location& where) {
  const std::string_view file = where.file_name();
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), where.line());
}

}  // namespace doppio::layers
