// For expansions, which write a loop for each direction.

#ifndef DOPPIO_OPERATORS_RECURRENT_DIRECTIONS_H_
#define DOPPIO_OPERATORS_RECURRENT_DIRECTIONS_H_

#include <cstdint>
#include <vector>

#include "doppio/core/builder.h"

namespace doppio::recurrent {

// Direction d of a tensor [directions, ...], or none of none.
inline Value OfDirection(GraphWriter& g, Value all, int d, int directions) {
  if (!all) return {};
  return g.Op("Split", {all}, {{"axis", 0}, {"add_axis", 1}}, directions)[d];
}

// The reverse of that.
inline Value StackDirections(GraphWriter& g, const Values& parts) {
  return g.Op("Concat", parts, {{"axis", 0}, {"add_axis", 1}});
}

// Equal parts of the last axis, and the reverse.
inline Values SplitGates(GraphWriter& g, Value all, int count) {
  return g.Op("Split", {all}, {{"axis", -1}}, count);
}
inline Value JoinGates(GraphWriter& g, const Values& parts) {
  return g.Op("Concat", parts, {{"axis", -1}});
}

// `value` in the rows that are running, and zeros in those that have ended.
inline Value Masked(GraphWriter& g, Value running, Value value) {
  return g.Formula("running, x -> running ? x : 0", {running, value});
}

// A state's next value in the rows that are running, and else its old one.
inline Value Advanced(GraphWriter& g, Value running, Value next, Value old) {
  return g.Formula("running, next, old -> running ? next : old",
                   {running, next, old});
}

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_DIRECTIONS_H_
