// Finds small graphs within a large one.

#ifndef DOPPIO_WORKSPACE_GRAPH_MATCHER_H_
#define DOPPIO_WORKSPACE_GRAPH_MATCHER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/graph/analysis.h"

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
  // Whether that reader is the only one, of it and of each reshaping.
  bool is_private = false;
};
using Match = std::map<std::string, Found>;

// It sees through operators whose schema says Reshapes, so a match says nothing
// of shapes. Where the schema says Commutes, two operands match in either
// order.
class Matcher {
 public:
  // Both must outlive it, and may change between calls.
  Matcher(const Graph& graph, const UseLists& uses)
      : graph_(graph), uses_(uses) {}

  // The first match that ends in this very value and that `fits` accepts.
  std::optional<Match> At(
      Value value, const Pattern& pattern,
      const std::function<bool(const Match&)>& fits = {}) const;

  // Null for a value that is fed.
  const Node* Producer(Value value) const;
  // The value before any reshaping.
  Value Source(Value value) const;

 private:
  struct Goal {
    const Pattern* pattern;
    Value operand;
  };
  bool IsPrivate(Value operand) const;
  bool Solve(std::vector<Goal> goals, Match& match,
             const std::function<bool(const Match&)>& fits) const;

  const Graph& graph_;
  const UseLists& uses_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_MATCHER_H_
