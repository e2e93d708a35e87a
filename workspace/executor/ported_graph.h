#ifndef DOPPIO_WORKSPACE_EXECUTOR_PORTED_GRAPH_H_
#define DOPPIO_WORKSPACE_EXECUTOR_PORTED_GRAPH_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "doppio/workspace/graph/region.h"

namespace doppio::executor {

// A region as a net in which only the ports have names. An output that takes
// over an input's blob has that input's name, which makes it the net's state.
class PortedGraph {
 public:
  // `state` gives that input for each output, or -1.
  PortedGraph(const Region& region, const std::vector<int>& state,
              bool is_loop);

  Graph graph;
  std::vector<std::string> inputs, outputs;
  Values results;
  // A branch's inputs that are its outputs. They may be any kind of blob, so no
  // operator copies them.
  std::vector<std::pair<int, int>> passed_on;

 private:
  std::string FreshName(Value value);
  void NameOutputs(const Region& region, const std::vector<int>& state,
                   bool is_loop);
  void NameEarlierVersions(const Region& region, const std::vector<int>& state);

  const std::vector<std::string> written_as_;
  std::map<std::string, int> name_counts_;
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_PORTED_GRAPH_H_
