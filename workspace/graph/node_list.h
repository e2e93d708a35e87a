#ifndef DOPPIO_WORKSPACE_GRAPH_NODE_LIST_H_
#define DOPPIO_WORKSPACE_GRAPH_NODE_LIST_H_

#include <span>
#include <vector>

#include "doppio/workspace/graph/inference.h"

namespace doppio {

// Nodes in two flat arrays. Each plan walks them after a run has emptied the
// caches, when following each Node's own vectors would take most of the time.
class NodeList {
 public:
  struct Entry {
    const ParsedOperator* op;
    int id;  // Node::id.
    int first_port, num_inputs, num_outputs;
  };

  void Add(const Node& node, const ParsedOperator& op) {
    entries_.push_back({&op, node.id, static_cast<int>(ports_.size()),
                        static_cast<int>(node.inputs.size()),
                        static_cast<int>(node.outputs.size())});
    ports_.insert(ports_.end(), node.inputs.begin(), node.inputs.end());
    ports_.insert(ports_.end(), node.outputs.begin(), node.outputs.end());
  }

  size_t size() const { return entries_.size(); }
  const Entry& operator[](size_t i) const { return entries_[i]; }
  std::span<const Value> inputs(const Entry& entry) const {
    return std::span(ports_).subspan(entry.first_port, entry.num_inputs);
  }
  std::span<const Value> outputs(const Entry& entry) const {
    return std::span(ports_).subspan(entry.first_port + entry.num_inputs,
                                     entry.num_outputs);
  }

 private:
  std::vector<Entry> entries_;
  Values ports_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_NODE_LIST_H_
