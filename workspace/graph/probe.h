// Asks one node's shape rule about inputs that are made up.

#ifndef DOPPIO_WORKSPACE_GRAPH_PROBE_H_
#define DOPPIO_WORKSPACE_GRAPH_PROBE_H_

#include <optional>
#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// A tensor as a probe gives or gets it.
struct Probed {
  TensorType type;
  std::optional<Tensor> elements = {};
};

// What a node's own shape rule makes of these inputs, of which those that it
// leaves out are ignored. Throws if it refuses them. None if the rule needs
// elements that are not given. Results of at most `most` elements are computed
// if they can be.
std::optional<std::vector<Probed>> Probe(const Node& node,
                                         const std::vector<Probed>& inputs,
                                         int64_t most = 0);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_PROBE_H_
