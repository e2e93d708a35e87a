#ifndef DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_
#define DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/graph/region.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::inspect {

// What can be told of a net without running it.
struct NetShapes {
  // Its nodes are the net's operators, one for one.
  Graph graph;
  // By value. A type is unknown after a missing blob, an operator that works on
  // whole blobs, or a shape that depends on large or random data.
  std::vector<std::optional<TensorType>> types;
  std::vector<bool> is_parameter;
  std::vector<double> multiply_adds;           // By operator.
  std::vector<std::set<std::string>> devices;  // That do its work.
  // By operator: the same for each of its regions, in a loop's first step.
  std::vector<std::vector<NetShapes>> regions;
  std::vector<std::string> missing;
  int64_t peak_bytes = 0;
};

// Blobs are found as by Summarize. Throws one Error with all the operators that
// refuse their inputs.
NetShapes InferShapes(const NetDef& net, const Workspace& workspace,
                      const NamedTypes& stand_ins, const Device& device);

// The same on a CPU, with stand-ins for the open extents of the declared inputs
// that have not been fed. None if the net refuses them all.
std::optional<NetShapes> TryShapes(const NetDef& net,
                                   const Workspace& workspace);

}  // namespace doppio::inspect

#endif  // DOPPIO_WORKSPACE_INSPECT_NET_SHAPES_H_
