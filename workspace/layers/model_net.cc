// A model as a net, and back.

#include <algorithm>
#include <filesystem>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/layers/model_state.h"

namespace doppio::layers {
namespace {

void Declare(NetDef& net, const std::string& name,
             const math::ArrayType& type) {
  Declaration& declared = *net.add_declaration();
  declared.set_name(name);
  declared.set_data_type(
      static_cast<TensorProto::DataType>(ToDataType(type.dtype)));
  for (const int64_t extent : type.extents)
    declared.add_dims(std::max(extent, kOpen));
}

std::optional<InputSpec> DeclaredSpec(const NetDef& net,
                                      const std::string& name) {
  const auto declared =
      std::ranges::find(net.declaration(), name, &Declaration::name);
  if (declared == net.declaration().end()) return std::nullopt;
  return InputSpec{name,
                   Extents(declared->dims().begin(), declared->dims().end()),
                   FromDataType(declared->data_type())};
}

}  // namespace

NetDef ModelState::ToNet(const std::vector<bool>* kept,
                         const std::vector<std::string>& outputs) const {
  const auto is_kept = [&](Value value) {
    return !kept || (value && (*kept)[value.id]);
  };
  NetDef all = ToNetDef(graph), net;
  for (int i = 0; i < all.op_size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!kept || std::ranges::any_of(node.outputs, is_kept) ||
        (node.has_effects() && std::ranges::all_of(node.inputs, is_kept)))
      *net.add_op() = std::move(*all.mutable_op(i));
  }
  for (const auto* names : {&input_names, &weight_names}) {
    for (const std::string& name : *names) {
      const auto [value, role] = entries.at(name);
      if (!is_kept(value) || role == Role::kWeights) continue;
      const math::ArrayType& type = *KnownType(value);
      if (role == Role::kExample) {
        inspect::DeclareInput(net, name, {type.dtype, Shape(type.extents)});
      } else if (role == Role::kInput || role == Role::kState) {
        net.add_external_input(name);
        Declare(net, name, type);
      }
      if (names == &input_names) continue;
      WeightDef& weights = *net.add_weight();
      weights.set_name(name);
      if (role != Role::kParameter) weights.set_kind(WeightDef::FIXED);
    }
  }
  for (const std::string& name : outputs) {
    net.add_external_output(name);
    const Entry& entry = entries.at(name);
    if (!has_example_shapes && entry.role == Role::kOutput &&
        KnownType(entry.value))
      Declare(net, name, *KnownType(entry.value));
  }
  return net;
}

std::vector<std::string> ModelState::Results() const {
  std::vector<std::string> results = output_names;
  for (const auto& [state, next] : carry) results.push_back(next);
  return results;
}

void ModelState::Save(const std::string& folder, const NetDef& training,
                      const NetDef& inference,
                      const std::vector<std::string>& more) const {
  DOPPIO_ENFORCE(inference.op_size() > 0, "the model has no operators to save");
  const std::vector<std::string> blobs = BlobsRead(training);
  std::set<std::string> kept(blobs.begin(), blobs.end());
  kept.insert(training.external_output().begin(),
              training.external_output().end());
  for (const WeightDef& given : training.weight()) kept.insert(given.name());
  kept.insert(more.begin(), more.end());
  NamedTensors weights;
  for (const std::string& name : weight_names) {
    if (kept.contains(name)) weights.emplace_back(name, workspace.Fetch(name));
  }
  NetDef fills;
  for (const OperatorDef& fill : init.op()) {
    if (kept.contains(fill.output(0))) *fills.add_op() = fill;
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  DOPPIO_ENFORCE(!error, "cannot make the folder {}: {}", folder,
                 error.message());
  WriteTensors(folder + "/weights.npz", weights);
  if (fills.op_size() > 0) WriteNet(folder + "/init.pbtxt", fills);
  WriteNet(folder + "/inference.pbtxt", inference);
  WriteNet(folder + "/net.pbtxt", training);
}

const NetDef& ModelState::WholeNet() const {
  const std::scoped_lock lock(net_mutex_);
  if (net_is_current_) return net_;
  net_ = ToNet(nullptr, Results());
  net_is_current_ = true;
  return net_;
}

NetDef ModelState::NetFor(const std::vector<std::string>& outputs,
                          const std::vector<std::string>& inputs) const {
  Values results;
  for (const auto* names : {&outputs, &inputs}) {
    for (const std::string& name : *names)
      results.push_back(entries.at(name).value);
  }
  const std::vector<bool> needed = Ancestors(graph, results, Edges::kAll);
  Values unneeded;
  for (const std::string& name : input_names) {
    if (const Value input = entries.at(name).value; !needed[input.id])
      unneeded.push_back(input);
  }
  // Checks and prints stay, unless they would ask for another input.
  const std::vector<bool> asks = Descendants(graph, unneeded, Edges::kAll);
  for (const Node& node : graph.nodes) {
    if (!node.has_effects() || std::ranges::any_of(node.inputs, [&](Value v) {
          return v && asks[v.id];
        }))
      continue;
    for (const Values* side : {&node.inputs, &node.outputs})
      results.insert(results.end(), side->begin(), side->end());
  }
  const std::vector<bool> kept = Ancestors(graph, results, Edges::kAll);
  return ToNet(&kept, outputs);
}

NamedTypes ModelState::StandIns(const NetDef& net) const {
  NamedTypes types;
  for (const std::string& name : net.external_input()) {
    math::ArrayType type = *KnownType(entries.at(name).value);
    for (int64_t& extent : type.extents) extent = extent < 0 ? 1 : extent;
    types[name] = {type.dtype, Shape(type.extents)};
  }
  return types;
}

void ModelState::RestoreNode(Node node) {
  bool is_open = false;
  for (Value& input : node.inputs) {
    if (!input) continue;
    const std::string& name = graph.names[input.id];
    DOPPIO_ENFORCE(entries.contains(name),
                   "{} reads \"{}\", which the model lacks", node.type(), name);
    input = entries.at(name).value;
    is_open |= KnownType(input) && KnownType(input)->has_open_extents();
  }
  std::optional<math::ArrayTypes> types;
  try {
    types = Infer(node, true);
  } catch (Error& error) {
    // Stand-ins may be to blame, and then the net's declarations must serve.
    error.AddContext(graph.Place(node));
    if (!is_open) throw;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value output = node.outputs[i];
    if (!output) continue;
    const std::string& name = graph.names[output.id];
    if (types) SetType(output, (*types)[i]);
    const auto [entry, is_new] =
        entries.try_emplace(name, Entry{output, Role::kComputed});
    const Role role = entry->second.role;
    DOPPIO_ENFORCE(is_new || role == Role::kWeights || role == Role::kParameter,
                   "{} may overwrite only weights, but writes \"{}\"",
                   node.type(), name);
  }
  Push(std::move(node));
}

void ModelState::Restore(const NetDef& net, const NetDef& init_net,
                         const Workspace& weights) {
  graph = ToGraph(net, workspace.registry());
  graph.source = source_;
  *source_->mutable_op() = net.op();
  // The model gives inputs and weights values of its own.
  graph.fed = {};
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const NamedTypes examples = inspect::DeclaredInputs(net);
  for (const std::string& name : net.external_input()) {
    if (std::ranges::count(net.weight(), name, &WeightDef::name) > 0) continue;
    if (const std::optional<InputSpec> spec = DeclaredSpec(net, name)) {
      AddInput(*spec, false);
      continue;
    }
    DOPPIO_ENFORCE(examples.contains(name),
                   "the net gives its input \"{}\" no shape", name);
    AddInput({name, examples.at(name).shape, examples.at(name).dtype}, true);
  }
  for (const OperatorDef& fill : init_net.op()) {
    DOPPIO_ENFORCE(fill.output_size() == 1 && !fill.output(0).empty(),
                   "each operator of the init net must make one blob");
    const TensorType type = TypeOfFill(fill);
    const Tensor& stored = weights.Get(fill.output(0));
    Tensor widened;
    const Tensor& tensor =
        stored.dtype() != type.dtype && Widened(stored.dtype()) == type.dtype
            ? widened = stored.To(HostMemory()).Cast(type.dtype)
            : stored;
    DOPPIO_ENFORCE(tensor.type() == type, "\"{}\" must be {}, but is {}",
                   fill.output(0), type.ToString(), tensor.type().ToString());
    AddWeights(fill.output(0), tensor, Role::kWeights);
    if (type.dtype == DType::kFloat64) dtype = type.dtype;
  }
  init = init_net;
  std::map<std::string, std::string> states;  // By their outputs.
  for (const WeightDef& given : net.weight()) {
    const std::string& name = given.name();
    if (const std::optional<InputSpec> spec = DeclaredSpec(net, name)) {
      AddWeights(name, weights.Get(name), Role::kState, spec->extents);
      states[NextOf(name)] = name;
    } else {
      AddWeights(name, weights.Get(name),
                 given.kind() == WeightDef::FIXED ? Role::kConstant
                                                  : Role::kParameter);
    }
  }
  for (Node& node : nodes) RestoreNode(std::move(node));
  for (const OperatorDef& def : net.op()) {
    const std::string type = inspect::LayerType(def);
    if (type.empty()) continue;
    dtype = type.ends_with("<double>") ? DType::kFloat64 : DType::kFloat32;
    for (size_t end = 0; end != std::string::npos;) {
      end = def.name().find('/', end + 1);
      paths.insert(def.name().substr(0, end));
    }
  }
  for (const std::string& name : net.external_output()) {
    if (const auto spec = DeclaredSpec(net, name);
        spec && entries.contains(name) &&
        entries.at(name).role == Role::kComputed)
      SetType(entries.at(name).value, {spec->dtype, spec->extents});
    Role& role = EntryOf(Find(name)).role;
    if (role == Role::kComputed) role = Role::kOutput;
    if (states.contains(name)) {
      carry[states.at(name)] = name;
    } else {
      output_names.push_back(name);
    }
  }
  net_is_current_ = false;
}

}  // namespace doppio::layers
