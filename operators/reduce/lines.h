#ifndef DOPPIO_OPERATORS_REDUCE_LINES_H_
#define DOPPIO_OPERATORS_REDUCE_LINES_H_

#include <cstdint>

#include "doppio/core/shape.h"

namespace doppio::reduce {

// A tensor as lines along one axis.
struct Lines {
  int64_t count = 0, length = 0, step = 1;

  static Lines Of(const Shape& x, int64_t axis) {
    return {x.Without(axis).size(), x[axis], x.From(x.Axis(axis) + 1).size()};
  }
  // Where a line begins in a tensor whose axis has this extent.
  int64_t Start(int64_t line, int64_t extent) const {
    return line / step * extent * step + line % step;
  }
};

}  // namespace doppio::reduce

#endif  // DOPPIO_OPERATORS_REDUCE_LINES_H_
