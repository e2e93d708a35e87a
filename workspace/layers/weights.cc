#include "doppio/workspace/layers/weights.h"

#include <algorithm>
#include <cmath>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::layers {

void EnforcePositive(std::string_view what, int64_t value) {
  DOPPIO_ENFORCE(value > 0, "{} must be positive, got {}", what, value);
}

int64_t Features(const Symbol& x, int64_t axis) {
  const Extents extents = x.extents();
  DOPPIO_ENFORCE(x.rank() > std::max<int64_t>(axis, 0),
                 "the input must have {}, but is {}",
                 axis < 0 ? "an axis" : "a batch axis and another",
                 OpenExtentsAsText(extents));
  const int64_t count = extents[axis < 0 ? axis + x.rank() : axis];
  DOPPIO_ENFORCE(count != kOpen,
                 "axis {} of the input sizes the weights, so it cannot be open "
                 "as in {}",
                 axis, OpenExtentsAsText(extents));
  return count;
}

Symbol Glorot(Scope& s, const std::string& name, const Shape& shape,
              int64_t fans, double gain) {
  const double limit = gain * std::sqrt(6 / static_cast<double>(fans));
  return s.Weights(name, "UniformFill",
                   {{"shape", shape}, {"min", -limit}, {"max", limit}});
}

Symbol Constants(Scope& s, const std::string& name, int64_t size,
                 double value) {
  return s.Weights(name, "ConstantFill", {{"shape", {size}}, {"value", value}});
}

Symbol Projection(Scope& s, const std::string& prefix, const Symbol& x,
                  int64_t units, const DenseOptions& options) {
  EnforcePositive("the number of units", units);
  const int64_t in = Features(x, -1);
  Symbols inputs = {x, Glorot(s, prefix + "W", {in, units},
                              CheckedAdd(in, units), options.gain)};
  if (options.bias) inputs.push_back(Constants(s, prefix + "b", units, 0));
  return s.Op("Dense", inputs, {{"activation", options.activation}});
}

}  // namespace doppio::layers
