#include "doppio/workspace/graph/graph.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/net_def.h"
#include "doppio/workspace/graph/written_at.h"

namespace doppio {
namespace {

template <class Names>
std::string Abridged(const Names& names) {
  constexpr int kMostShown = 8;
  std::vector<std::string> shown(
      names.begin(), names.begin() + std::min(names.size(), kMostShown));
  if (names.size() > kMostShown) shown.emplace_back("...");
  return Join(shown);
}

}  // namespace

unsigned Node::InputFlags(size_t i) const {
  if (control) return control->input_flags[i];
  // An operator on blobs may have more inputs than ports.
  return schema().inputs.empty() ? 0 : schema().input(i).flags;
}

bool Node::is_random() const {
  return control ? control->is_random : kind->is_random();
}

bool Node::has_effects() const {
  return control ? control->has_effects : schema().has_effects;
}

bool Node::works_on_blobs() const {
  if (!control) return kind->run_on_blobs != nullptr;
  return !kind->prepare || !control->has_fixed_shapes;
}

bool Node::may_write_any_blob() const {
  return control ? control->may_write_any_blob
                 : kind->run_on_blobs && outputs.empty();
}

const Argument* Node::FindArg(std::string_view name) const {
  const ArgumentSpec* spec = schema().FindArg(name);
  if (!spec) return nullptr;
  if (const Argument* given = args.Find(name)) return given;
  return spec->default_value ? &*spec->default_value : nullptr;
}

int64_t Node::Int(std::string_view name) const {
  const Argument* arg = FindArg(name);
  return arg && !arg->ints().empty() ? arg->ints()[0]
                                     : static_cast<int64_t>(Float(name));
}

double Node::Float(std::string_view name) const {
  const Argument* arg = FindArg(name);
  DOPPIO_ENFORCE(arg && !(arg->ints().empty() && arg->floats().empty()),
                 "{} has no number for its argument {}", type(), name);
  return arg->ints().empty() ? arg->floats()[0]
                             : static_cast<double>(arg->ints()[0]);
}

std::string_view Node::Text(std::string_view name) const {
  const Argument* arg = FindArg(name);
  return arg && !arg->strings().empty() ? arg->strings()[0]
                                        : std::string_view();
}

Graph::Graph(const Registry& registry, std::shared_ptr<const NetDef> source)
    : registry(&registry),
      source(source ? std::move(source) : std::make_shared<const NetDef>()) {}

Value Graph::NewValue(std::string name) {
  names.push_back(std::move(name));
  return {num_values() - 1};
}

Value Graph::Last(const std::string& name) const { return last.Find(name); }

Value Graph::Fed(const std::string& name) const { return fed.Find(name); }

Value Graph::Read(const std::string& name) {
  Value& value = last[name];
  if (!value) fed[name] = value = NewValue(name);
  return value;
}

Value Graph::Write(const std::string& name) {
  Value& version = last[name];
  if (version) overwritten.push_back(version);
  return version = NewValue(name);
}

Values Graph::Append(std::string_view type, const Values& inputs,
                     const Arguments& args, int count) {
  Node node = {&registry->Get(type), inputs, {}, args, origin};
  while (!node.inputs.empty() && !node.inputs.back()) node.inputs.pop_back();
  for (int i = 0; i < count; ++i) node.outputs.push_back(NewValue());
  Mistakes mistakes;
  CheckNode(node, mistakes);
  InContext(type, [&] {
    mistakes.ThrowIfAny();
    if (!node.schema().has_regions) return;
    const Values outputs = node.outputs;
    const std::vector<std::string> unnamed(count, "?");
    const bool is_closed =
        ReadRegions(*this, node, unnamed, {}, mistakes) == unnamed;
    mistakes.ThrowIfAny();
    DOPPIO_ENFORCE(is_closed, "here its nets must be given as bodies");
    node.outputs = outputs;
  });
  return nodes.emplace_back(std::move(node)).outputs;
}

std::string Graph::Place(const Node& node) const {
  std::string place =
      source->name().empty() ? "" : fmt::format("net \"{}\", ", source->name());
  if (node.origin < 0) return place + node.type();
  const OperatorDef& def = source->op(node.origin);
  const std::string line = WrittenAt(def);
  // The user of an expression has never seen its blobs.
  place += !line.empty()
               ? fmt::format("{}: {}", Printable(line), def.type())
               : fmt::format("op {} {}({}) -> {}", node.origin, def.type(),
                             Abridged(def.input()), Abridged(def.output()));
  const bool part =
      node.kind && node.type() != def.type() && node.type() != "Formula";
  return part ? place + ", in its " + node.type() : place;
}

bool DrawsNumbers(const Node& node) {
  return node.is_random() && !node.works_on_blobs();
}

void NumberRandomNodes(Graph& graph) {
  uint64_t count = 0;
  for (Node& node : graph.nodes) {
    if (!DrawsNumbers(node)) continue;
    const NetDef& net = *graph.source;
    const bool has_own = node.origin >= 0 &&
                         net.op(node.origin).device_option().has_random_seed();
    const uint64_t seed =
        (has_own ? net.op(node.origin).device_option() : net.device_option())
            .random_seed();
    node.random_stream = seed << 32 | count++;
  }
}

void CheckNode(const Node& node, Mistakes& mistakes) {
  node.kind->CheckPorts(node.inputs, node.outputs, mistakes);
  node.kind->Create(node.args, mistakes);
}

const Device& WantedDevice(const Graph& graph, const Node& node,
                           const Device* device) {
  if (device) return *device;
  const NetDef& net = *graph.source;
  const bool own = node.origin >= 0 && net.op(node.origin).has_device_option();
  const DeviceOption& option =
      own ? net.op(node.origin).device_option() : net.device_option();
  const int type = option.device_type();
  DOPPIO_ENFORCE(type == 0 || type == 1,
                 "device_type {} is neither the CPU (0) nor CUDA (1)", type);
  if (type == 0) return CpuDevice();
  return FindDevice(option.has_device_id()
                        ? fmt::format("cuda:{}", option.device_id())
                        : "cuda");
}

}  // namespace doppio
