// What the built-in layers share in sizing and making their weights.

#ifndef DOPPIO_WORKSPACE_LAYERS_WEIGHTS_H_
#define DOPPIO_WORKSPACE_LAYERS_WEIGHTS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "doppio/workspace/layers/layers.h"

namespace doppio::layers {

void EnforcePositive(std::string_view what, int64_t value);

// The extent that sizes weights. The axis is -1 or positive.
int64_t Features(const Symbol& x, int64_t axis);

// `fans` is the sum of how many weights meet at an input and at an output.
Symbol Glorot(Scope& s, const std::string& name, const Shape& shape,
              int64_t fans, double gain);
Symbol Constants(Scope& s, const std::string& name, int64_t size, double value);

// What Dense does, with the weights `prefix`W and `prefix`b.
Symbol Projection(Scope& s, const std::string& prefix, const Symbol& x,
                  int64_t units, const DenseOptions& options);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_WEIGHTS_H_
