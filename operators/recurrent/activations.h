// The activations that ONNX allows in a recurrent layer.

#ifndef DOPPIO_OPERATORS_RECURRENT_ACTIVATIONS_H_
#define DOPPIO_OPERATORS_RECURRENT_ACTIVATIONS_H_

#include <functional>
#include <string>
#include <vector>

namespace doppio::recurrent {

struct CellActivation {
  std::string formula;                  // For Formula.
  std::function<double(double)> plain;  // For references.
};

// Each function that has an alpha or a beta takes the next from that list, and
// its default if none is left. Throws if a name is unknown, or a number is
// missing or left over.
std::vector<CellActivation> ParseActivations(
    const std::vector<std::string>& names, const std::vector<double>& alphas,
    const std::vector<double>& betas);

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_ACTIVATIONS_H_
