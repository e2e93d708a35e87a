// A backward pass against finite differences.

#ifndef DOPPIO_WORKSPACE_CHECK_JACOBIAN_CHECK_H_
#define DOPPIO_WORKSPACE_CHECK_JACOBIAN_CHECK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/check/differences.h"

namespace doppio::check {

// Each check runs the subject a bounded number of times, and throws at a wrong
// gradient.
class JacobianCheck {
 public:
  // The first three must outlive this.
  JacobianCheck(const Subject& subject, const Derivative& derivative,
                const Subject& backward, Random random);

  // Moves the elements of some of derivative.wrt independently. Returns the
  // number of comparisons in which the subject was smooth.
  int64_t Check(const std::vector<size_t>& variables);

  // Moves equal elements together, within and across the variables. A maximum
  // has a kink where one of its ties moves, which hides all but gross errors,
  // and is smooth where they all do.
  int64_t CheckTies();

 private:
  // The degrees of freedom of a direction.
  struct Coordinates {
    struct Input {
      size_t variable;
      std::vector<int64_t> of_real;  // -1 for one that stays.
    };
    std::vector<Input> inputs;
    Reals steps;  // By coordinate: how far it moves beside the others.
    bool tied = false;
  };

  struct Projection {
    bool wrong() const;

    bool smooth = false;
    double backward = 0, differences = 0, tolerance = 0;
  };

  size_t InputOf(size_t variable) const {
    return derivative_.wrt[variable].input;
  }
  std::string InputName(size_t coordinate) const;
  std::string OutputName(int64_t j) const;

  Moves MovesOf(const Reals& direction) const;
  Reals RandomDirection(Random random) const;

  // By input, given the gradients of the outputs end to end.
  std::vector<Reals> Gradients(const Reals& weights);
  const std::vector<Reals>& Row(size_t j);

  int64_t CheckColumn(size_t i);
  Projection Project(const Reals& direction, Reals weights, double stretch);
  int64_t CheckProjection(const Reals& direction, const Reals& weights);

  const Subject& subject_;
  const Derivative& derivative_;
  const Subject& backward_;
  Function run_backward_;
  Differences differences_;
  Random random_;
  Coordinates coordinates_;
  std::vector<std::vector<Reals>> rows_;  // By output real, then by input.
};

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_JACOBIAN_CHECK_H_
