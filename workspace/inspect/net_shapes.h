#ifndef DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_
#define DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::layers {

// What can be told of a net without running it.
struct NetShapes {
  // Its nodes are the net's operators, one for one.
  Graph graph;
  // By value. A type is unknown after a missing blob, an operator that works on
  // whole blobs, or a shape that depends on computed data.
  std::vector<std::optional<TensorType>> types;
  std::vector<bool> is_parameter;
  // By value: the integers that were worked out on the way.
  std::map<int, Tensor> integers;
  std::vector<double> multiply_adds;           // By operator.
  std::vector<std::set<std::string>> devices;  // That do its work.
  std::vector<std::string> missing;
  int64_t peak_bytes = 0;
};

// Blobs are found as by Summarize. Integers that follow from shapes are worked
// out if a shape rule needs them, and with `all_integers` in any case.
DOPPIO_EXPORT NetShapes InferShapes(const NetDef& net,
                                    const Workspace& workspace,
                                    const NamedTypes& stand_ins,
                                    bool all_integers = false,
                                    const Device& device = CpuDevice());

// From items such as "X=1x4", "ids=8x5:int64" and, for a scalar, "t=".
DOPPIO_EXPORT NamedTypes ParseTypes(const std::vector<std::string>& items);

// A Model notes its inputs, in that form, in the net's argument input_shapes.
DOPPIO_EXPORT void DeclareInput(NetDef& net, const std::string& name,
                                const TensorType& type);
DOPPIO_EXPORT NamedTypes DeclaredInputs(const NetDef& net);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_
