#ifndef DOPPIO_WORKSPACE_CHECK_DIFFERENCES_H_
#define DOPPIO_WORKSPACE_CHECK_DIFFERENCES_H_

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

// Finite differences of some of a subject's outputs, laid end to end as reals.
class Differences {
 public:
  // `subject` must outlive this.
  Differences(const Subject& subject, std::vector<size_t> outputs);

  size_t size() const { return centre_.size(); }

  // From five points along `direction` in one input. Their spacing is `stretch`
  // times the one that suits the type.
  std::vector<Slope> Along(size_t input, const Reals& direction,
                           double stretch);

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
