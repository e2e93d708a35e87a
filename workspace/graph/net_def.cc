// Graphs from and to NetDefs.

#include "doppio/workspace/graph/net_def.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/written_at.h"

namespace doppio {
namespace {

// In an arena, where a long net is made and freed several times as fast.
std::shared_ptr<const NetDef> SharedCopy(const NetDef& net) {
  auto arena = std::make_shared<google::protobuf::Arena>();
  NetDef* const copy = net.New(arena.get());
  *copy = net;
  return {std::move(arena), copy};
}

void CheckOperator(const OperatorDef& def, Node& node, Mistakes& mistakes) {
  std::unordered_set<std::string_view> outputs;
  for (const std::string& name : def.output()) {
    if (def.output_size() > 1 && !name.empty() &&
        !outputs.insert(name).second) {
      mistakes.Add(fmt::format("it writes {} twice", name));
    }
  }
  try {
    node.args = ArgumentsOf(def);
    CheckNode(node, mistakes);
  } catch (const Error& error) {
    mistakes.Add(error);
  }
}

// For a plugin's operator that runs nets in its own workspace: adds the blobs
// that they read to its inputs, and returns those that they write.
std::set<std::string> ConnectNets(Graph& graph, Node& node,
                                  Mistakes& mistakes) {
  std::set<std::string> written;
  for (const Argument& argument : node.args) {
    if (!argument.net()) continue;
    Mistakes inner;
    const Graph net = ToGraph(*argument.net(), *graph.registry, inner);
    for (const Error& error : inner.errors())
      mistakes.Add(argument.name(), error);
    for (const auto& [name, value] : net.last) {
      if (net.Fed(name) != value) written.insert(name);
      // A net that does not run leaves a blob as it was.
      if (net.Fed(name) || graph.Last(name))
        node.inputs.push_back(graph.Read(name));
    }
  }
  return written;
}

void ReadOperator(const OperatorDef& def, const IsDefined& outside,
                  Graph& graph, Node& node, Mistakes& mistakes) {
  node.inputs.reserve(def.input_size());
  for (const std::string& name : def.input())
    node.inputs.push_back(name.empty() ? Value() : graph.Read(name));
  const auto write = [&](const auto& names) {
    for (const std::string& name : names)
      node.outputs.push_back(name.empty() ? Value() : graph.Write(name));
  };
  if (!node.kind) return write(def.output());
  node.outputs.resize(def.output_size());
  CheckOperator(def, node, mistakes);
  node.outputs.clear();
  if (node.schema().has_regions && mistakes.empty()) {
    return write(ReadRegions(graph, node,
                             {def.output().begin(), def.output().end()},
                             outside, mistakes));
  }
  std::set<std::string> more = ConnectNets(graph, node, mistakes);
  for (const std::string& name : def.output()) more.erase(name);
  write(def.output());
  write(more);
}

// Gives each value the name under which it can be read at each point.
class NetDefWriter {
 public:
  explicit NetDefWriter(const Graph& graph)
      : graph_(graph),
        where_(graph.names),
        last_read_(graph.num_values(), -1),
        holders_(graph.fed) {
    const auto take = [&](std::string_view name) {
      if (name.find('/') != std::string_view::npos) taken_.insert(name);
    };
    std::ranges::for_each(graph.names, take);
    std::ranges::for_each(graph.source->external_input(), take);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const Value input : graph.nodes[i].inputs) {
        if (input) last_read_[input.id] = static_cast<int>(i);
      }
      if (GivesResultOfOrigin(graph.nodes[i]))
        last_part_[graph.nodes[i].origin] = static_cast<int>(i);
    }
  }

  NetDef Write() {
    NetDef net = *graph_.source;
    net.clear_op();
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) Write(i, net);
    return net;
  }

  // As a net that has these ports, and nothing else of the source's.
  NetDef WriteBody(std::span<const Value> inputs, const Values& outputs) {
    NetDef net;
    if (graph_.source->has_device_option())
      *net.mutable_device_option() = graph_.source->device_option();
    holders_ = {};
    for (const Value input : inputs) {
      std::string& name = where_[input.id];
      if (name.empty() || holders_.Find(name)) name = FreshName("input");
      holders_[name] = input;
      net.add_external_input(name);
    }
    const int count = static_cast<int>(graph_.nodes.size());
    for (const Value output : outputs) {
      if (output) last_read_[output.id] = count;
    }
    for (int i = 0; i < count; ++i) Write(i, net);
    for (const Value output : outputs)
      net.add_external_output(output ? where_[output.id] : "");
    return net;
  }

 private:
  void Write(int index, NetDef& net) {
    const Node& node = graph_.nodes[index];
    OperatorDef def = Bare(node);
    // The parts of an expansion keep the layer's annotation; gradients do not.
    const auto last_part = last_part_.find(node.origin);
    if (last_part != last_part_.end() && index <= last_part->second) {
      const OperatorDef& origin = graph_.source->op(node.origin);
      if (origin.has_name()) def.set_name(origin.name());
      if (origin.has_debug_info()) def.set_debug_info(origin.debug_info());
    }
    for (const Value input : node.inputs) {
      def.add_input(input ? where_[input.id] : "");
    }
    for (const Value output : node.outputs) {
      if (output && where_[output.id].empty()) {
        where_[output.id] = FreshName(node.type());
      } else if (output) {
        Value& holder = holders_[where_[output.id]];
        if (holder && last_read_[holder.id] > index) Preserve(holder, net);
        holder = output;
      }
      def.add_output(output ? where_[output.id] : "");
    }
    *net.add_op() = std::move(def);
  }

  bool GivesResultOfOrigin(const Node& node) const {
    return !node.is_original && node.origin >= 0 &&
           std::ranges::any_of(node.outputs, [&](Value output) {
             return output && !where_[output.id].empty() &&
                    std::ranges::count(graph_.source->op(node.origin).output(),
                                       where_[output.id]) > 0;
           });
  }

  // The operator without its inputs and outputs.
  OperatorDef Bare(const Node& node) const {
    if (node.is_original) {
      OperatorDef def = graph_.source->op(node.origin);
      def.clear_input();
      def.clear_output();
      if (!node.control) return def;
      def.clear_arg();
      for (const Argument& argument : ArgumentsOf(*node.control))
        *def.add_arg() = ToProto(argument);
      return def;
    }
    OperatorDef def =
        MakeOperator(node.type(), {}, {},
                     node.control ? ArgumentsOf(*node.control) : node.args);
    if (node.origin >= 0) {
      const OperatorDef& origin = graph_.source->op(node.origin);
      if (origin.has_device_option()) {
        *def.mutable_device_option() = origin.device_option();
      }
      if (!WrittenAt(origin).empty()) def.set_debug_info(origin.debug_info());
    }
    return def;
  }

  void Preserve(Value value, NetDef& net) {
    const std::string copy = FreshName(where_[value.id]);
    *net.add_op() = MakeOperator("Copy", {where_[value.id]}, {copy});
    where_[value.id] = copy;
  }

  std::string FreshName(const std::string& stem) {
    while (true) {
      std::string name = fmt::format("{}/{}", stem, ++counter_);
      if (!taken_.contains(name)) return name;
    }
  }

  const Graph& graph_;
  std::vector<std::string> where_;
  std::vector<int> last_read_;
  std::unordered_map<int, int> last_part_;  // By expanded operator.
  NameTable holders_;
  // The graph's names that FreshName might give.
  std::unordered_set<std::string_view> taken_;
  int counter_ = 0;
};

}  // namespace

void ReadOperators(Graph& graph, const IsDefined& outside, Mistakes& mistakes) {
  const NetDef& net = *graph.source;
  const Registry& registry = *graph.registry;
  graph.nodes.reserve(net.op_size());
  graph.names.reserve(net.op_size());
  graph.last.Reserve(net.op_size());
  // Each unknown type is named once, so that all of them fit in the message.
  std::map<std::string, std::pair<int, int>> unknown;  // First use, count.
  std::vector<std::pair<int, Error>> errors;
  for (int i = 0; i < net.op_size(); ++i) {
    const OperatorDef& def = net.op(i);
    const OperatorKind* kind = registry.Find(def.type());
    if (kind && kind->schema.is_internal) kind = nullptr;
    Node& node = graph.nodes.emplace_back(
        Node{.kind = kind, .origin = i, .is_original = true});
    Mistakes own;
    ReadOperator(def, outside, graph, node, own);
    for (const Error& error : own.errors()) errors.emplace_back(i, error);
    if (!node.kind) {
      ++unknown.try_emplace(def.type(), i, 0).first->second.second;
    }
  }
  for (const auto& [type, uses] : unknown) {
    const auto [first, count] = uses;
    mistakes.Add(
        graph.Place(graph.nodes[first]),
        Error(fmt::format(
                  "unknown operator \"{}\"{}{}", type,
                  count > 1 ? fmt::format(" ({} uses)", count) : "",
                  mistakes.full() ? "" : Suggestion(type, registry.Names())),
              ErrorCode::kNotFound));
  }
  for (const auto& [index, error] : errors)
    mistakes.Add(graph.Place(graph.nodes[index]), error);
}

Graph ToGraph(const NetDef& net, const Registry& registry, Mistakes& mistakes) {
  Graph graph(registry, SharedCopy(net));
  ReadOperators(graph, {}, mistakes);
  return graph;
}

Graph ToGraph(const NetDef& net, const Registry& registry) {
  Mistakes mistakes;
  Graph graph = ToGraph(net, registry, mistakes);
  mistakes.ThrowIfAny();
  return graph;
}

NetDef ToNetDef(const Graph& graph) { return NetDefWriter(graph).Write(); }

NetDef ToNetDef(const Region& region, int first_input) {
  return NetDefWriter(region.graph)
      .WriteBody(std::span(region.inputs).subspan(first_input), region.outputs);
}

}  // namespace doppio
