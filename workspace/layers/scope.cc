// Symbols, scopes and layers: adding to a model.

#include <algorithm>
#include <locale>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/layers/model_state.h"

namespace doppio::layers {
namespace {

// "BatchNorm" becomes "batch_norm".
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

Layer::BodyOfSeveral WithListedResult(Layer::Body body) {
  if (!body) return nullptr;
  return [body = std::move(body)](Scope& s, const Symbols& inputs) {
    return Symbols{body(s, inputs)};
  };
}

}  // namespace

ModelState& Symbol::model() const {
  DOPPIO_ENFORCE(model_, "the symbol is empty");
  return *model_;
}

std::string Symbol::name() const {
  const Value value = model().EntryOf(*this).value;
  return model_->graph.names[value.id];
}

TensorType Symbol::type() const {
  const Value value = model().EntryOf(*this).value;
  return *model_->inference[value].type;
}

std::vector<Summary::Row> Symbol::Annotations() const {
  std::vector<Summary::Row> rows = Summarize().layers;
  // Only a layer's type has its element type: Dense<float>.
  std::erase_if(
      rows, [](const Summary::Row& row) { return !row.type.ends_with('>'); });
  return rows;
}

Summary Symbol::Summarize() const {
  const NetDef net = model().NetFor({name()});
  return doppio::Summarize(net, model_->workspace,
                           inspect::DeclaredInputs(net));
}

Scope::Scope(std::shared_ptr<ModelState> state) : state_(std::move(state)) {}

DType Scope::dtype() const { return state_->dtype; }

Symbol Scope::Op(std::string_view type, const Symbols& inputs,
                 const Arguments& args, std::source_location where) {
  return Op(type, inputs, args, 1, {}, where)[0];
}

Symbols Scope::Op(std::string_view type, const Symbols& inputs,
                  const Arguments& args, int count, const Symbols& updated,
                  std::source_location where) {
  ModelState& model = *state_;
  const bool in_layer = !model.calls.empty();
  const auto name_of = [&](const Symbol& symbol) {
    return model.graph.names[model.EntryOf(symbol).value.id];
  };
  std::vector<std::string> reads, writes;
  try {
    for (const Symbol& input : inputs)
      reads.push_back(input ? name_of(input) : "");
    const std::string stem =
        in_layer ? model.calls.back().path : SnakeCase(type);
    const auto taken = [&](const std::string& name) {
      return model.entries.contains(name) ||
             (!writes.empty() && name == writes.back());
    };
    while (std::ssize(writes) < count)
      writes.push_back(model.NumberedName(stem + ".", 1, taken));
    for (const Symbol& weights : updated) writes.push_back(name_of(weights));
    model.AddOperator(type, reads, writes, args);
  } catch (Error& error) {
    if (!in_layer) error.AddContext(LineOf(where));
    throw;
  }
  Symbols outputs;
  for (int i = 0; i < count; ++i) outputs.push_back(model.Find(writes[i]));
  return outputs;
}

Symbol Scope::Weights(const std::string& name, std::string_view fill,
                      const Arguments& args) {
  ModelState& model = *state_;
  const std::string blob =
      model.calls.empty() ? name : model.calls.back().first_path + "/" + name;
  const bool typed =
      args.Find("dtype") ||
      !model.workspace.registry().Get(fill).schema.FindArg("dtype");
  const OperatorDef def = MakeOperator(
      fill, {}, {blob}, typed ? args : args.With({"dtype", model.dtype}));
  const TensorType type = model.TypeOfFill(def);
  const bool used_before =
      !model.calls.empty() && model.entries.contains(blob) &&
      model.calls.back().path != model.calls.back().first_path;
  if (used_before) {
    const TensorType first = model.Find(blob).type();
    DOPPIO_ENFORCE(first == type,
                   "its first use made {} {}, but this one needs {}", blob,
                   first.ToString(), type.ToString());
  } else {
    model.EnforceFree(blob);
    model.workspace.Run(def);
    model.AddWeights(def, model.workspace.Get(blob));
  }
  return model.Find(blob);
}

struct Layer::Definition {
  std::string type;
  BodyOfSeveral body;
  int num_inputs;
  std::string name = "";
};

Layer::Layer(std::string type, Body body, int num_inputs)
    : Layer(std::move(type), WithListedResult(std::move(body)), num_inputs) {}

Layer::Layer(std::string type, BodyOfSeveral body, int num_inputs)
    : definition_(
          new Definition{std::move(type), std::move(body), num_inputs}) {
  DOPPIO_ENFORCE(!definition_->type.empty() && definition_->body,
                 "a layer needs a type and a body");
}

Layer Layer::Named(std::string name) const {
  Definition named = *definition_;
  named.name = std::move(name);
  Layer layer = *this;
  layer.definition_ = std::make_shared<Definition>(std::move(named));
  return layer;
}

Symbol Layer::operator()(const Symbol& input,
                         std::source_location where) const {
  return (*this)(Symbols{input}, where);
}

Symbol Layer::operator()(const Symbols& inputs,
                         std::source_location where) const {
  return Results(inputs, where)[0];
}

Symbols Layer::Results(const Symbols& inputs,
                       std::source_location where) const {
  const Definition& layer = *definition_;
  DOPPIO_ENFORCE(!inputs.empty() && inputs[0], "{}: {} is given no input",
                 LineOf(where), layer.type);
  ModelState& model = inputs[0].model();
  const ModelState::Mark mark = model.mark();

  // Another layer of the same type is dense_2; another use of one is dense#2.
  const std::string parent =
      model.calls.empty() ? "" : model.calls.back().path + "/";
  const auto known = model.layers.find(definition_);
  const bool is_new = known == model.layers.end();
  const std::string stem = !is_new              ? known->second.name
                           : layer.name.empty() ? SnakeCase(layer.type)
                                                : layer.name;
  std::string name = stem;
  const auto taken = [&](const std::string& path) {
    return model.paths.contains(path);
  };
  if (taken(parent + stem)) {
    name = model.NumberedName(parent + stem + (is_new ? "_" : "#"), 2, taken)
               .substr(parent.size());
  }
  DOPPIO_ENFORCE(!is_new || layer.name.empty() || name == stem,
                 "{}: another layer is already named \"{}\"", LineOf(where),
                 parent + stem);
  const std::string path = parent + name;
  model.paths.insert(model.paths_in_order.emplace_back(path));
  model.calls.push_back(
      {path,
       layer.type + (model.dtype == DType::kFloat32 ? "<float>" : "<double>"),
       model.layers.try_emplace(definition_, ModelState::KnownLayer{name, path})
           .first->second.first_path});

  const auto undo = [&] {
    model.calls.pop_back();
    model.RollBack(mark);
  };
  try {
    DOPPIO_ENFORCE(
        layer.num_inputs == 0 || layer.num_inputs == std::ssize(inputs),
        "it takes {} inputs, got {}", layer.num_inputs, inputs.size());
    Scope scope(inputs[0].model_);
    Symbols outputs = layer.body(scope, inputs);
    DOPPIO_ENFORCE(!outputs.empty(), "it gives no result");
    for (const Symbol& output : outputs) model.EntryOf(output);
    model.calls.pop_back();
    return outputs;
  } catch (Error& error) {
    undo();
    error.AddContext(name);
    if (where.line() > 0) error.AddContext(LineOf(where));
    throw;
  } catch (...) {
    undo();
    throw;
  }
}

}  // namespace doppio::layers
