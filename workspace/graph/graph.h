// The one form of a net that passes work on. Each value is written once, so
// reused names and in-place operators cannot confuse them.

#ifndef DOPPIO_WORKSPACE_GRAPH_GRAPH_H_
#define DOPPIO_WORKSPACE_GRAPH_GRAPH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "doppio/core/builder.h"
#include "doppio/core/operator_kind.h"
#include "doppio/core/registry.h"

namespace doppio {

class Mistakes;

struct Node {
  const std::string& type() const { return kind->schema.name; }

  const OperatorKind* kind = nullptr;
  // They include all that the nets among its arguments read and write.
  Values inputs, outputs;
  Arguments args;
  // The operator of Graph::source that it is or comes from, or -1.
  int origin = -1;
  // Whether it is that operator, and not something emitted for it.
  bool is_original = false;
  uint64_t random_stream = 0;
};

struct Graph {
  int num_values() const { return static_cast<int>(names.size()); }
  Value NewValue(std::string name = "");

  // The last version of a blob, and the one that is fed. None if there is none.
  Value Last(const std::string& name) const;
  Value Fed(const std::string& name) const;
  // The last version; a blob that the net has not met becomes an input.
  Value Read(const std::string& name);
  // A new last version, for a node to write.
  Value Write(const std::string& name);

  // Appends an operator with new outputs, which have no names.
  Values Add(std::string_view type, const Values& inputs,
             const Arguments& args = {}, int num_outputs = 1, int origin = -1);

  // For messages: net "mlp", op 2 FC(h, w, b) -> y.
  std::string Place(const Node& node) const;

  const Registry* registry = nullptr;
  std::shared_ptr<const NetDef> source;
  // Each comes after those that write its inputs.
  std::vector<Node> nodes;
  // By value: its blob's name, or nothing for a temporary.
  std::vector<std::string> names;
  std::unordered_map<std::string, Value> fed, last;
};

// Adds all mistakes in names, ports and arguments. If there are any, the graph
// is good for nothing but finding more.
Graph ToGraph(const NetDef& net, const Registry& registry, Mistakes& mistakes);
// The same, but throws.
Graph ToGraph(const NetDef& net, const Registry& registry);

// Every version of a blob is written under its name. One that is still needed
// when the next is written is first copied to a new name.
NetDef ToNetDef(const Graph& graph);

// Adds the mistakes in a node's ports and arguments.
void CheckNode(const Node& node, Mistakes& mistakes);

// By value: the index of the node that writes it, or -1.
std::vector<int> Producers(const Graph& graph);

// Appends to `nodes` what a rule emitted, and registers its new values.
void AppendEmitted(Graph& graph, const Builder& builder, int origin,
                   std::vector<Node>& nodes);

// Replaces the nodes that `chosen` picks with their expansions, and so on
// within those. One that has none, or declines, stays.
void ExpandNodes(Graph& graph, const std::function<bool(const Node&)>& chosen);

// Drops what neither has effects nor leads to `results`, from the node `first`
// on, and optional outputs that nothing reads.
void RemoveDeadNodes(Graph& graph, const Values& results, size_t first = 0);

// Drops each node that repeats an earlier one, unless it writes one of
// `results`. Its readers read the earlier one. No node may work on blobs.
void MergeCommonSubexpressions(Graph& graph, const Values& results);

// Appends the backward pass, and returns the gradient of each of `wrt`, or none
// where it is zero. `seeds` are the gradients of `of`; none stands for ones.
// Operators with no rule of their own are replaced by their expansions. Rules
// emit more than is needed, which is left for RemoveDeadNodes.
Values Differentiate(Graph& graph, const Values& of, const Values& seeds,
                     const Values& wrt);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_GRAPH_H_
