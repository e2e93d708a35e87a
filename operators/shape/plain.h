// For references: positions as one coordinate for each axis.

#ifndef DOPPIO_OPERATORS_SHAPE_PLAIN_H_
#define DOPPIO_OPERATORS_SHAPE_PLAIN_H_

#include <cstdint>
#include <vector>

#include "doppio/core/shape.h"
#include "doppio/core/view.h"

namespace doppio::shape {

using Ints = std::vector<int64_t>;

inline Ints Extents(const Shape& shape) { return {shape.begin(), shape.end()}; }

inline Ints Coordinates(int64_t i, const Shape& shape) {
  Ints at(shape.rank());
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    at[axis] = i % shape[axis];
    i /= shape[axis];
  }
  return at;
}

inline int64_t Position(const Ints& at, const Shape& shape) {
  int64_t i = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    i = i * shape[axis] + at[axis];
  }
  return i;
}

template <class T>
void SameElements(In<T> x, const Shape& shape, Result<T> y) {
  y.Resize(shape);
  for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i];
}

// The values of an optional input, or else those of its argument.
inline Ints ValuesOr(Indices input, const Ints& argument) {
  if (!input.present()) return argument;
  Ints values;
  for (int64_t i = 0; i < input.size(); ++i) values.push_back(input[i]);
  return values;
}

}  // namespace doppio::shape

#endif  // DOPPIO_OPERATORS_SHAPE_PLAIN_H_
