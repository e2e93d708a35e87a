// Finds small graphs within a large one.

#ifndef DOPPIO_WORKSPACE_GRAPH_MATCHER_H_
#define DOPPIO_WORKSPACE_GRAPH_MATCHER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/graph/graph.h"

namespace doppio {

// Describes a value by how it is made:
//
//   Made("sum", {"Add"}, {Made("product", {"MatMul"}, {Any("x"), Any("w")}),
//                         Any("b", is_parameter)})
//
// A name that occurs twice stands for one value.
struct Pattern {
  std::string name;
  // Of the operator that writes it. With none, anything may.
  std::vector<std::string> types;
  // That operator's first inputs; it may have more.
  std::vector<Pattern> inputs;
  std::function<bool(Value)> accepts;
};

Pattern Any(std::string name, std::function<bool(Value)> accepts = {});
Pattern Made(std::string name, std::vector<std::string> types,
             std::vector<Pattern> inputs,
             std::function<bool(Value)> accepts = {});

struct Found {
  Value value;
  Value operand;  // What its reader reads: it, or a reshaping of it.
  int node = -1;  // The index of the node that writes it.
  // Whether nothing but that reader needs it.
  bool is_private = false;
};
using Match = std::map<std::string, Found>;

// The two operands of a commutative operator match in either order. Operators
// that only reshape are seen through, so a match says nothing of shapes.
class Matcher {
 public:
  // The nodes must outlive it. `kept` says which values are needed outside.
  Matcher(std::vector<const Node*> nodes, int num_values,
          const std::function<bool(Value)>& kept);
  Matcher(const Graph& graph, const std::function<bool(Value)>& kept);

  // The first match that ends in this very value and that `fits` accepts.
  std::optional<Match> At(
      Value value, const Pattern& pattern,
      const std::function<bool(const Match&)>& fits = {}) const;

  // Null for a value that is fed.
  const Node* Producer(Value value) const {
    return producers_[value.id] < 0 ? nullptr : nodes_[producers_[value.id]];
  }
  // The value before any reshaping.
  Value Source(Value value) const { return sources_[value.id]; }

 private:
  struct Goal {
    const Pattern* pattern;
    Value operand;
  };
  bool Solve(std::vector<Goal> goals, Match& match,
             const std::function<bool(const Match&)>& fits) const;

  std::vector<const Node*> nodes_;
  std::vector<int> producers_, readers_;
  Values sources_;
  // Whether each step from the source to the value has that one reader.
  std::vector<bool> unshared_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_MATCHER_H_
