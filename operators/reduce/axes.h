// What the reductions share.

#ifndef DOPPIO_OPERATORS_REDUCE_AXES_H_
#define DOPPIO_OPERATORS_REDUCE_AXES_H_

#include <cstdint>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/schema.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::reduce {

inline constexpr char kAxesDoc[] = "The axes to reduce; all if none is given.";
inline constexpr char kKeepDimsDoc[] =
    "Whether reduced axes stay, with extent 1.";

inline kernels::AxisSet AxesOf(const Shape& x,
                               const std::vector<int64_t>& axes) {
  kernels::AxisSet set = axes.empty() ? (1U << x.rank()) - 1 : 0;
  for (const int64_t axis : axes) {
    DOPPIO_ENFORCE(!(set >> x.Axis(axis) & 1), "axis {} of {} is named twice",
                   axis, x);
    set |= 1U << x.Axis(axis);
  }
  return set;
}

inline Shape Reduced(const Shape& x, kernels::AxisSet axes, bool keepdims) {
  Shape y = x;
  for (int i = x.rank() - 1; i >= 0; --i) {
    if (axes >> i & 1) y = keepdims ? y.With(i, 1) : y.Without(i);
  }
  return y;
}

// The same reduction of images whose channels have moved last.
inline Equivalent WithMovedAxes(const Arguments& args,
                                std::vector<int64_t> axes, int rank) {
  for (int64_t& axis : axes) axis = LayoutRule::MovedAxis(axis, rank);
  return {"", args.With({"axes", axes})};
}

// For references: the element of `y` that broadcasts to element i of `x`.
inline int64_t SourceOf(int64_t i, const Shape& x, const Shape& y) {
  int64_t at = 0, stride = 1;
  for (int axis = -1; axis >= -y.rank(); --axis) {
    if (y[axis] != 1) at += i % x[axis] * stride;
    i /= x[axis];
    stride *= y[axis];
  }
  return at;
}

}  // namespace doppio::reduce

#endif  // DOPPIO_OPERATORS_REDUCE_AXES_H_
