// The types of a node's results, from its own shape rule.

#ifndef DOPPIO_WORKSPACE_MATH_RESULT_TYPES_H_
#define DOPPIO_WORKSPACE_MATH_RESULT_TYPES_H_

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/math/array_type.h"

namespace doppio::math {

// A shape rule takes numbers. So where extents are open it is asked several
// times, with stand-ins, and what comes out the same each time is known.
class ResultTypes {
 public:
  // The elements of the node's i-th input, or null if only a run knows them.
  using Elements = std::function<const Tensor*(size_t i)>;

  // An input that is left out is null. Throws if the rule refuses them. None if
  // it takes elements that are unknown, unless `guesses` lets stand-ins show
  // the types and ranks. All extents are then open.
  std::optional<ArrayTypes> Of(const Node& node,
                               const std::vector<const ArrayType*>& inputs,
                               const Elements& elements, bool guesses);

 private:
  struct Answer {
    Arguments args;
    ArrayTypes types;  // With labels numbered as in the key.
  };
  // For nodes whose rule takes no elements.
  std::unordered_map<std::string, Answer> answers_;
};

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_RESULT_TYPES_H_
