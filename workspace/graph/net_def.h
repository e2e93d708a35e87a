// What the files that turn NetDefs into graphs, and back, have in common.

#ifndef DOPPIO_WORKSPACE_GRAPH_NET_DEF_H_
#define DOPPIO_WORKSPACE_GRAPH_NET_DEF_H_

#include <functional>
#include <string>
#include <vector>

#include "doppio/workspace/graph/region.h"

namespace doppio {

// Whether an enclosing net has met a blob by now.
using IsDefined = std::function<bool(const std::string& name)>;

// Appends a node for each operator of the graph's source.
void ReadOperators(Graph& graph, const IsDefined& outside, Mistakes& mistakes);

// Turns the nets among the arguments of a Scan, a While or an If into regions,
// and makes the blobs that they read the node's inputs. Takes the names of the
// outputs as they are written, and returns those that the node must be given.
// With mistakes, the node gets no ControlFlow.
std::vector<std::string> ReadRegions(Graph& graph, Node& node,
                                     std::vector<std::string> outputs,
                                     const IsDefined& outside,
                                     Mistakes& mistakes);

// The arguments from which ReadRegions would make the same.
Arguments ArgumentsOf(const ControlFlow& flow);

// With the values from `first_input` on as its external_input.
NetDef ToNetDef(const Region& region, int first_input);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_NET_DEF_H_
