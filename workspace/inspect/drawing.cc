// Nets as Graphviz graphs.

#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/core/sys/process.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/inspect/net_shapes.h"
#include "doppio/workspace/inspect/short_name.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio {
namespace {

// Within quotes Graphviz gives a meaning to backslashes and HTML entities.
std::string Escaped(const std::string& name) {
  std::string text;
  for (const char c : inspect::ShortName(name)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
    if (c == '&') text += "amp;";
  }
  return text;
}

class Drawing {
 public:
  // `prefix` keeps the names of a region's nodes apart from the others.
  explicit Drawing(const inspect::NetShapes& shapes, std::string prefix = "")
      : shapes_(shapes),
        graph_(shapes.graph),
        prefix_(std::move(prefix)),
        producers_(Producers(graph_)),
        read_(graph_.num_values()) {
    const NetDef& net = *graph_.source;
    for (int i = 0; i < net.op_size(); ++i) AddOperator(i, net.op(i));
  }

  std::string Finish() && {
    const NetDef& net = *graph_.source;
    for (const std::string& name : net.external_output()) {
      if (graph_.Last(name)) AddResult(graph_.Last(name));
    }
    for (int i = 0; net.external_output().empty() && i < net.op_size(); ++i) {
      for (const Value output : graph_.nodes[i].outputs) {
        if (output && !read_[output.id]) AddResult(output);
      }
    }
    return R"(digraph {
  graph [fontname=Helvetica fontsize=10 labeljust=l ranksep=0.3 nodesep=0.3 compound=true]
  node [fontname=Helvetica fontsize=11 shape=box style="rounded,filled" fillcolor=white height=0.3]
  edge [fontname=Helvetica fontsize=9 color=gray40 arrowsize=0.7]
)" + nodes_ +
           edges_ + "}\n";
  }

 private:
  // In a dashed frame, with a dashed line from its operator.
  void AddRegion(const std::string& owner, size_t index, const Region& region,
                 const inspect::NetShapes& shapes) {
    const std::string prefix = fmt::format("{}r{}", owner, index);
    Drawing inside(shapes, prefix);
    std::set<int> shown;
    for (const Value output : region.outputs) {
      if (output && shown.insert(output.id).second) inside.AddResult(output);
    }
    nodes_ += fmt::format(
        "  subgraph cluster{} {{ graph [label=\"{}\" style=dashed]\n{}  }}\n",
        prefix, region.name, inside.nodes_);
    edges_ += inside.edges_;
    if (region.graph.nodes.empty()) return;
    edges_ += fmt::format(
        "  {0} -> {1}op0 [style=dashed arrowhead=none lhead=cluster{1}]\n",
        owner, prefix);
  }

  std::string ShapeOf(Value value) const {
    const std::optional<TensorType>& type = shapes_.types[value.id];
    if (!type) return "";
    return type->dtype == DType::kFloat32 ? type->shape.ToString()
                                          : type->ToString();
  }

  void AddBlob(const std::string& id, Value value, std::string_view colour) {
    nodes_ +=
        fmt::format("  {} [label=\"{}\" shape=ellipse fillcolor=\"{}\"]\n", id,
                    Escaped(graph_.names[value.id]), colour);
  }

  void AddEdge(Value value, const std::string& to) {
    const int producer = producers_[value.id];
    const std::string from = producer < 0
                                 ? fmt::format("{}in{}", prefix_, value.id)
                                 : fmt::format("{}op{}", prefix_, producer);
    if (producer < 0 && !read_[value.id]) AddBlob(from, value, "#dcefd8");
    read_[value.id] = true;
    edges_ +=
        fmt::format("  {} -> {} [label=\" {}\"]\n", from, to, ShapeOf(value));
  }

  void AddResult(Value value) {
    const std::string id = fmt::format("{}out{}", prefix_, value.id);
    AddBlob(id, value, "#fbe6c8");
    AddEdge(value, id);
  }

  // Parameters are listed in the box, where they need no edges.
  void AddOperator(int index, const OperatorDef& def) {
    const Node& node = graph_.nodes[index];
    const std::string id = fmt::format("{}op{}", prefix_, index);
    std::string label = Escaped(def.type());
    const std::string activation(node.Text("activation"));
    if (!activation.empty() && activation != "none")
      label += ", " + Escaped(activation);
    for (const Value input : node.inputs) {
      if (input && shapes_.is_parameter[input.id]) {
        std::string name = graph_.names[input.id];
        if (name.starts_with(def.name() + "/"))
          name.erase(0, def.name().size() + 1);
        label += fmt::format("\\n{} {}", Escaped(name), ShapeOf(input));
      } else if (input) {
        AddEdge(input, id);
      }
    }
    AddInGroups(def, fmt::format("{} [label=\"{}\"]", id, label));
    for (size_t i = 0; i < shapes_.regions[index].size(); ++i)
      AddRegion(id, i, node.control->regions[i], shapes_.regions[index][i]);
  }

  // One group for each part of the layer's path. Graphviz merges groups of one
  // name, so each operator opens its own anew.
  void AddInGroups(const OperatorDef& def, const std::string& statement) {
    constexpr int kMostDepth = 16;
    const std::string type = inspect::LayerType(def);
    const std::string& path = def.name();
    int depth = 0;
    nodes_ += "  ";
    for (size_t start = 0; !type.empty() && start <= path.size();) {
      const size_t end = ++depth == kMostDepth
                             ? path.size()
                             : std::min(path.find('/', start), path.size());
      const auto [group, is_new] =
          groups_.try_emplace(path.substr(0, end), groups_.size());
      nodes_ +=
          fmt::format("subgraph cluster{}{} {{ ",
                      prefix_.empty() ? "" : prefix_ + "g", group->second);
      if (is_new || end == path.size()) {
        nodes_ += fmt::format(
            R"(graph [label="{}{}" style="rounded,filled" color="#9db4cf" )"
            R"(fillcolor="{}"] )",
            Escaped(path.substr(start, end - start)),
            end == path.size() ? ": " + Escaped(type) : "",
            depth % 2 ? "#eef3fa" : "#dbe6f4");
      }
      start = end + 1;
    }
    nodes_ += statement + std::string(depth, '}') + "\n";
  }

  const inspect::NetShapes& shapes_;
  const Graph& graph_;
  const std::string prefix_;
  std::vector<int> producers_;
  std::vector<bool> read_;
  std::map<std::string, size_t> groups_;
  std::string nodes_, edges_;
};

void RunGraphviz(const std::string& drawing, const std::string& svg_path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> input(std::tmpfile(),
                                                    std::fclose);
  DOPPIO_ENFORCE(input && std::fputs(drawing.c_str(), input.get()) >= 0 &&
                     std::fflush(input.get()) == 0 &&
                     lseek(fileno(input.get()), 0, SEEK_SET) == 0,
                 "cannot write a temporary file: {}", std::strerror(errno));
  const auto [error, status] =
      RunProgram({"dot", "-Tsvg", "-o" + svg_path}, [&](auto* actions) {
        posix_spawn_file_actions_adddup2(actions, fileno(input.get()),
                                         STDIN_FILENO);
      });
  DOPPIO_ENFORCE(error == 0,
                 "SVG needs Graphviz, whose `dot` cannot be run ({}); install "
                 "it, or write a .dot file",
                 std::strerror(error));
  DOPPIO_ENFORCE(status == 0, "Graphviz's `dot` failed");
}

}  // namespace

std::string NetAsDot(const NetDef& net, const Workspace& workspace,
                     const NamedTypes& stand_ins) {
  const inspect::NetShapes shapes =
      inspect::InferShapes(net, workspace, stand_ins, CpuDevice());
  return Drawing(shapes).Finish();
}

void WriteDrawing(const std::string& path, const std::string& drawing) {
  const std::string extension = Extension(path);
  if (extension == ".svg") {
    ReplaceFile(path, [&](const std::string& temporary) {
      RunGraphviz(drawing, temporary);
    });
  } else {
    DOPPIO_ENFORCE(extension == ".dot" || extension == ".gv",
                   "{}: a drawing is written as .dot, .gv or .svg", path);
    WriteFile(path, {drawing});
  }
}

}  // namespace doppio
