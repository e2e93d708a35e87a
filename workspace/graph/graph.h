// The one form of a net that passes work on. Each value is written once, so
// reused names and in-place operators cannot confuse them.

#ifndef DOPPIO_WORKSPACE_GRAPH_GRAPH_H_
#define DOPPIO_WORKSPACE_GRAPH_GRAPH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/builder.h"
#include "doppio/core/device.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/workspace/graph/name_table.h"

namespace doppio {

class Mistakes;
struct ControlFlow;

struct Node {
  const Schema& schema() const { return kind->schema; }
  const std::string& type() const { return schema().name; }
  // Whether it needs the elements of its i-th input, and not just the shape.
  bool Reads(size_t i) const { return inputs[i] && !InputIs(i, kShapeOnly); }

  // These follow from the schema, or else from what is in the regions.
  unsigned InputFlags(size_t i) const;
  bool InputIs(size_t i, unsigned flags) const {
    return (InputFlags(i) & flags) == flags;
  }
  bool is_random() const;
  bool has_effects() const;
  bool is_pure() const { return !is_random() && !has_effects(); }
  // Whether no shape rule foretells its outputs, so that it is a stage alone.
  bool works_on_blobs() const;
  // Such as a Load of whatever its file holds.
  bool may_write_any_blob() const;

  // An argument as given, or else the schema's default. Null if there is
  // neither, or the operator has no such argument.
  const Argument* FindArg(std::string_view name) const;
  // The same as a value. The first two throw if there is none; Text gives "".
  int64_t Int(std::string_view name) const;
  double Float(std::string_view name) const;
  std::string_view Text(std::string_view name) const;

  const OperatorKind* kind = nullptr;
  // They include all that the nets among its arguments read and write.
  Values inputs, outputs;
  Arguments args;
  // The operator of Graph::source that it is or comes from, or -1.
  int origin = -1;
  // Whether it is that operator, and not something emitted for it.
  bool is_original = false;
  uint64_t random_stream = 0;
  // Its number in a ShapeProgram, which stays while the list of nodes changes.
  int id = -1;
  // Of a Scan, a While or an If, in place of arguments. See region.h.
  std::shared_ptr<const ControlFlow> control = nullptr;
};

// Everything that writes a graph does so through Op and Formula, which append a
// node with new, unnamed outputs.
class Graph final : public GraphWriter {
 public:
  // An empty graph. `registry` must outlive it. `source` names the nodes'
  // origins in messages, and gives their devices.
  explicit Graph(const Registry& registry,
                 std::shared_ptr<const NetDef> source = nullptr);

  int num_values() const { return static_cast<int>(names.size()); }
  Value NewValue(std::string name = "");

  // The last version of a blob, and the one that is fed. None if there is none.
  Value Last(const std::string& name) const;
  Value Fed(const std::string& name) const;
  // The last version; a blob that the net has not met becomes an input.
  Value Read(const std::string& name);
  // A new last version, for a node to write.
  Value Write(const std::string& name);

  // For messages: net "mlp", op 2 FC(h, w, b) -> y.
  std::string Place(const Node& node) const;

  const Registry* registry;
  std::shared_ptr<const NetDef> source;  // Never null.
  // Each comes after those that write its inputs.
  std::vector<Node> nodes;
  // By value: its blob's name, or nothing for a temporary.
  std::vector<std::string> names;
  NameTable fed, last;
  Values overwritten;  // The versions that Write has put another after.
  // The origin of the nodes that are appended from now on.
  int origin = -1;

 private:
  Values Append(std::string_view type, const Values& inputs,
                const Arguments& args, int count) override;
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

// Whether it draws from the net's random numbers. Regions that run as nets of
// their own draw as such.
bool DrawsNumbers(const Node& node);
// Gives each of those its Node::random_stream.
void NumberRandomNodes(Graph& graph);

// Replaces the nodes that `chosen` picks with their expansions, and so on
// within those. One that has none, or declines, stays.
void ExpandNodes(Graph& graph, const std::function<bool(const Node&)>& chosen);
// The same for the operators that exist only as their expansions.
void ExpandComposites(Graph& graph);
// The same for those, and for the net's operators that their accelerator runs
// as their expansions. `device` is as for WantedDevice.
void ExpandForDevice(Graph& graph, const Device* device);

// `device` if that is not null, and else what the node's or the net's
// device_option says.
const Device& WantedDevice(const Graph& graph, const Node& node,
                           const Device* device);

// Appends the backward pass, and returns the gradient of each of `wrt`, or none
// where it is zero. `seeds` are the gradients of `of`; none stands for ones.
// Operators with no rule of their own are replaced by their expansions. Rules
// emit more than is needed, which is left for RemoveDeadNodes. The last
// parameter gets the number of nodes before the backward pass.
Values Differentiate(Graph& graph, const Values& of, const Values& seeds,
                     const Values& wrt, size_t* num_forward_nodes = nullptr);

// Appends the derivative of each of `of` along `tangents`, which are shaped
// like `wrt`: a Jacobian-vector product. None is returned where it is zero.
Values DifferentiateForward(Graph& graph, const Values& of, const Values& wrt,
                            const Values& tangents);

// Appends the Jacobian by each of `wrt`: the shape of `of`, and then its own.
Values Jacobians(Graph& graph, Value of, const Values& wrt);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_GRAPH_H_
