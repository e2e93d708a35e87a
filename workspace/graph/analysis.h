// What depends on what in a graph. Each analysis takes linear time.

#ifndef DOPPIO_WORKSPACE_GRAPH_ANALYSIS_H_
#define DOPPIO_WORKSPACE_GRAPH_ANALYSIS_H_

#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// Which ports count as connections.
enum class Edges {
  kAll,
  kElements,   // Not those that pass on a shape alone.
  kGradients,  // Only those through which a gradient flows.
};

// By value: whether it is one of `values`, or depends on one.
std::vector<bool> Descendants(const Graph& graph, const Values& values,
                              Edges edges);
// By value: whether it is one of `values`, or one depends on it.
std::vector<bool> Ancestors(const Graph& graph, const Values& values,
                            Edges edges);
// By value: whether a gradient passes it on the way from `of` to `wrt`.
std::vector<bool> GradientPath(const Graph& graph, const Values& of,
                               const Values& wrt);
// By value: whether a shape rule needs its elements.
std::vector<bool> NeededByShapeRules(const Graph& graph);

// By value: whether its shape may follow from the elements of `values`, as that
// of a masked array does.
std::vector<bool> ShapedBy(Graph graph, const Values& values);

// Whether a node gives the same again. Node::is_pure cannot tell that of one
// that exists only as its expansion, such as GaussianFill.
bool MayRepeat(const Graph& graph, const Node& node);

// By value: the index of the node that writes it, or -1.
std::vector<int> Producers(const Graph& graph);

// By value: whether `results` or a node with effects need it.
std::vector<bool> LiveValues(const Graph& graph, const Values& results,
                             Edges edges);

// Drops the nodes that neither have effects nor lead to `results`. With kAll it
// also drops optional outputs that nothing reads, and prunes regions. kElements
// is for a graph whose shapes are known, so that no node is needed for its
// shape alone.
void RemoveDeadNodes(Graph& graph, const Values& results,
                     Edges edges = Edges::kAll);

// Which node writes each value and which nodes use it, by their indices. Tell
// it of every change to the graph, which must outlive it.
class UseLists {
 public:
  explicit UseLists(const Graph& graph);

  // Call these after a node has been added, and before one is taken out.
  void Add(int node);
  void Remove(int node);

  int producer(Value value) const { return values_[value.id].producer; }
  // The number of inputs that read its elements.
  int num_reads(Value value) const { return values_[value.id].num_reads; }
  // The inputs that take its elements or its shape.
  struct Use {
    int node, input;
    bool operator==(const Use&) const = default;
  };
  std::vector<Use> UsesOf(Value value) const;

  // Says that the node's i-th input, which was `old`, is another value now.
  void Reconnect(int node, size_t i, Value old);

 private:
  struct Entry {
    int producer = -1;  // -1 if it is fed.
    int num_reads = 0;
    int last_link = -1;
  };
  // Links are never taken out, so UsesOf skips those that no longer hold.
  struct Link {
    Use use;
    int previous;
  };
  void Connect(int node, size_t i);

  const Graph* graph_;
  std::vector<Entry> values_;
  std::vector<Link> links_;
  std::vector<bool> present_;  // By node.
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_ANALYSIS_H_
