#ifndef DOPPIO_WORKSPACE_CHECK_DIFFERENCES_H_
#define DOPPIO_WORKSPACE_CHECK_DIFFERENCES_H_

#include <algorithm>
#include <vector>

#include "doppio/workspace/check/subject.h"

namespace doppio::check {

// What differences say of one output's derivative along one direction.
struct Slope {
  double central = 0;
  double error = 0;  // A bound on that of `central`.
  // The derivatives from the two sides, widened by their errors. They bound the
  // gradient at a kink. Not finite at the edge of the domain.
  double low = 0, high = 0;
  bool smooth = false;
};

// A direction, as its part in each of the inputs that it moves.
struct Move {
  size_t input;
  Reals direction;
};
using Moves = std::vector<Move>;

// Finite differences of some of a subject's outputs, laid end to end as reals.
class Differences {
 public:
  // `subject` must outlive this.
  Differences(const Subject& subject, std::vector<size_t> outputs);

  size_t size() const { return centre_.size(); }

  // What an input's steps are measured in. Large inputs may still pass through
  // a function that turns within 1.
  double Unit(size_t input) const { return std::min(input_sizes_[input], 1.0); }

  // From five points along a direction that moves something. Their spacing is
  // `stretch` times the one that suits the type and the largest unit.
  std::vector<Slope> Along(const Moves& moves, double stretch);

 private:
  Reals Evaluate();

  const Subject& subject_;
  std::vector<size_t> outputs_;
  Function run_;
  Tensors inputs_;
  Reals centre_;
  Reals terms_;        // By output real: the size of what it is made from.
  Reals input_sizes_;  // By input.
  double epsilon_ = 0;
};

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_DIFFERENCES_H_
