// Scopes and layers: adding to a model.

#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/layers/model_state.h"
#include "doppio/workspace/math/call_site.h"

namespace doppio::layers {
namespace {

constexpr char kNeedsModel[] =
    "a layer keeps its weights in a Model, so its input must come from that "
    "model's symbols";

Layer::BodyOfSeveral WithListedResult(Layer::Body body) {
  if (!body) return nullptr;
  return [body = std::move(body)](Scope& s, const Symbols& inputs) {
    return Symbols{body(s, inputs)};
  };
}

// The model in which a layer on these inputs has its weights.
ModelState* ModelFor(const Symbols& inputs) {
  math::Trace* model = nullptr;
  if (math::Trace* const active = math::Trace::For({})) model = active->model();
  for (const Symbol& x : inputs) {
    if (!model && !x.empty() && !x.is_constant())
      model = x.data().trace->model();
  }
  return static_cast<ModelState*>(model);
}

// Within a function that is being traced, operators go to that.
math::Trace& TraceIn(ModelState& model) {
  math::Trace* const active = math::Trace::For({});
  return active ? *active : model;
}

}  // namespace

Scope::Scope(std::shared_ptr<ModelState> state) : state_(std::move(state)) {}

DType Scope::dtype() const { return state_->dtype; }

Symbol Scope::Op(std::string_view type, const Symbols& inputs,
                 const Arguments& args, std::source_location where) {
  return Op(type, inputs, args, 1, {}, where)[0];
}

Symbols Scope::Op(std::string_view type, const Symbols& inputs,
                  const Arguments& args, int count, const Symbols& updated,
                  std::source_location where) {
  // A layer names the line that uses it.
  const math::CallSite site(state_->calls.empty() ? where : math::Location(),
                            nullptr);
  math::Trace& trace = TraceIn(*state_);
  const math::Trace::Activation activation(trace);
  if (updated.empty()) return math::Op(type, inputs, args, count);
  return trace.Apply(type, inputs, args, count, nullptr, updated);
}

Symbol Scope::Weights(const std::string& name, std::string_view fill,
                      const Arguments& args) {
  ModelState& model = *state_;
  DOPPIO_ENFORCE(!model.is_traced, kNeedsModel);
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
    model.AddWeights(blob, model.workspace.Get(blob),
                     ModelState::Role::kWeights);
    *model.init.add_op() = def;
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
  const math::CallSite site(where, nullptr);
  if (inputs.empty() || inputs[0].empty())
    math::Refuse("{} is given no input", layer.type);
  if (!ModelFor(inputs)) math::Refuse("{}: {}", layer.type, kNeedsModel);
  ModelState& model = *ModelFor(inputs);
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
  if (is_new && !layer.name.empty() && name != stem)
    math::Refuse("another layer is already named \"{}\"", parent + stem);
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
    Scope scope(model.shared());
    const math::CallSite hidden;
    const math::Trace::Activation activation(TraceIn(model));
    Symbols outputs = layer.body(scope, inputs);
    DOPPIO_ENFORCE(!outputs.empty(), "it gives no result");
    for (Symbol& output : outputs) {
      DOPPIO_ENFORCE(!output.empty(), "one of its results is empty");
      output = TraceIn(model).SymbolOf(TraceIn(model).ValueOf(output));
    }
    model.calls.pop_back();
    return outputs;
  } catch (Error& error) {
    undo();
    error.AddContext(name);
    if (const std::string line = math::CallSite::Line(); !line.empty())
      error.AddContext(line);
    throw;
  } catch (...) {
    undo();
    throw;
  }
}

}  // namespace doppio::layers
