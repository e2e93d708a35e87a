#ifndef DOPPIO_WORKSPACE_EXECUTOR_IN_PLACE_CHAINS_H_
#define DOPPIO_WORKSPACE_EXECUTOR_IN_PLACE_CHAINS_H_

#include <vector>

#include "doppio/workspace/executor/plan.h"

namespace doppio::executor {

// Finds the buffers of a plan that could be one, if its inputs might be
// overwritten. A loop's step then costs what it changes, not what it carries.
class InPlaceChains {
 public:
  // The plan must outlive it.
  explicit InPlaceChains(const Plan& plan);

  // The buffers from the input `from` to the result `to`, each of which a step
  // may write over the one before. Empty if there is no such chain.
  std::vector<int> Between(int from, int to) const;

 private:
  // The buffer that a step may write over `buffer`, or none.
  int Successor(int buffer) const;

  const Plan& plan_;
  std::vector<int> last_use_;  // By buffer: a step.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_IN_PLACE_CHAINS_H_
