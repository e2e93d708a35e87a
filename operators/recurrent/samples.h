// Inputs for the examples of the recurrent operators.

#ifndef DOPPIO_OPERATORS_RECURRENT_SAMPLES_H_
#define DOPPIO_OPERATORS_RECURRENT_SAMPLES_H_

#include <cmath>
#include <string_view>

#include "doppio/operators/recurrent/layer.h"

namespace doppio::recurrent {

// An example with all the inputs from X to the initial states.
inline Example& AddLayerExample(Samples& s, std::string_view name,
                                const kernels::RecurrentSizes& size,
                                const Arguments& args) {
  constexpr const char* kDirections[] = {"forward", "reverse", "bidirectional"};
  const int64_t directions = size.directions();
  // Larger weights would make a long sequence chaotic.
  const double limit = 1 / std::sqrt(size.hidden + 1.0);
  const Sample state = Uniform({directions, size.batch, size.hidden}, -1, 1);
  Example& example = s.Add(
      name,
      {Uniform({size.steps, size.batch, size.features}, -2, 2),
       Uniform({directions, size.width(), size.features}, -0.5, 0.5),
       Uniform({directions, size.width(), size.hidden}, -limit, limit),
       Uniform({directions, 2 * size.width()}, -0.5, 0.5),
       Integers({size.batch}, 0, size.steps + 1), state},
      args.With({"direction", kDirections[static_cast<int>(size.direction)]}));
  if (size.cell == kernels::Cell::kLstm) example.inputs.push_back(state);
  return example;
}

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_SAMPLES_H_
