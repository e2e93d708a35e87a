// Graphs from and to NetDefs.

#include <google/protobuf/arena.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

using Names = std::set<std::string>;

// What the nets among an operator's arguments read from outside and write. It
// recurses as deep as nets are nested, which protobuf limits.
void AddOuterNames(const OperatorDef& def, Names& reads, Names& writes) {
  const auto add = [&](const NetDef& net, Names written) {
    for (const OperatorDef& op : net.op()) {
      Names op_reads(op.input().begin(), op.input().end());
      Names op_writes(op.output().begin(), op.output().end());
      AddOuterNames(op, op_reads, op_writes);
      for (const std::string& name : op_reads) {
        if (!written.contains(name)) reads.insert(name);
      }
      written.merge(op_writes);
    }
    writes.insert(written.begin(), written.end());
    return written;
  };
  // A loop's condition runs first, so its body finds what that wrote.
  Names first;
  for (const ArgumentDef& argument : def.arg()) {
    if (argument.name() == "cond_net") first = add(argument.n(), {});
  }
  for (const ArgumentDef& argument : def.arg()) {
    if (argument.name() != "cond_net") add(argument.n(), first);
  }
  reads.erase("");
  writes.erase("");
}

// In an arena, where a long net is made and freed several times as fast.
std::shared_ptr<const NetDef> SharedCopy(const NetDef& net) {
  auto arena = std::make_shared<google::protobuf::Arena>();
  NetDef* const copy = net.New(arena.get());
  *copy = net;
  return {std::move(arena), copy};
}

void Connect(Graph& graph, const OperatorDef& def, Node& node) {
  Names reads, writes;
  AddOuterNames(def, reads, writes);
  // A net that does not run leaves a blob as it was, so that counts as read.
  for (const std::string& name : writes) {
    if (graph.Last(name)) reads.insert(name);
  }
  node.inputs.reserve(def.input_size());
  for (const std::string& name : def.input()) {
    reads.erase(name);
    node.inputs.push_back(name.empty() ? Value() : graph.Read(name));
  }
  for (const std::string& name : reads) node.inputs.push_back(graph.Read(name));
  for (const std::string& name : def.output()) {
    writes.erase(name);
    node.outputs.push_back(name.empty() ? Value() : graph.Write(name));
  }
  for (const std::string& name : writes)
    node.outputs.push_back(graph.Write(name));
}

void CheckOperator(const OperatorDef& def, const Registry& registry, Node& node,
                   Mistakes& mistakes) {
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
  for (const Argument& argument : node.args) {
    if (!argument.net()) continue;
    Mistakes inner;
    ToGraph(*argument.net(), registry, inner);
    for (const Error& error : inner.errors())
      mistakes.Add(argument.name(), error);
  }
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

 private:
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
      return def;
    }
    OperatorDef def = MakeOperator(node.type(), {}, {}, node.args);
    if (node.origin >= 0) {
      const OperatorDef& origin = graph_.source->op(node.origin);
      if (origin.has_device_option()) {
        *def.mutable_device_option() = origin.device_option();
      }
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

Graph ToGraph(const NetDef& net, const Registry& registry, Mistakes& mistakes) {
  Graph graph(registry, SharedCopy(net));
  graph.nodes.reserve(net.op_size());
  graph.names.reserve(net.op_size());
  graph.last.Reserve(net.op_size());
  // Each unknown type is named once, so that all of them fit in the message.
  std::map<std::string, std::pair<int, int>> unknown;  // First use, count.
  for (int i = 0; i < net.op_size(); ++i) {
    const OperatorDef& def = net.op(i);
    const OperatorKind* kind = registry.Find(def.type());
    if (kind && kind->schema.is_internal) kind = nullptr;
    Node& node = graph.nodes.emplace_back(
        Node{.kind = kind, .origin = i, .is_original = true});
    Connect(graph, def, node);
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
  for (Node& node : graph.nodes) {
    if (!node.kind) continue;
    Mistakes own;
    CheckOperator(net.op(node.origin), registry, node, own);
    for (const Error& error : own.errors())
      mistakes.Add(graph.Place(node), error);
  }
  return graph;
}

Graph ToGraph(const NetDef& net, const Registry& registry) {
  Mistakes mistakes;
  Graph graph = ToGraph(net, registry, mistakes);
  mistakes.ThrowIfAny();
  return graph;
}

NetDef ToNetDef(const Graph& graph) {
  NetDef net = *graph.source;
  net.clear_op();
  NetDefWriter writer(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    writer.Write(static_cast<int>(i), net);
  }
  return net;
}

}  // namespace doppio
