#include "doppio/operators/kernels/statistics.h"

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/operators/kernels/formula/flat.h"

namespace doppio::kernels {

MomentsPlan::MomentsPlan(const Context& ctx, DType type, const Shape& x,
                         const Shape& center, AxisSet axes)
    : reduction_(x, axes) {
  if (!ctx.device->is_accelerator()) return;
  const Shape inputs[] = {x, center};
  subtraction_ =
      Flatten(Expression::Parse("x, c -> x - c"), type, inputs, x, {true});
  has_kernel_ = subtraction_ != nullptr;
}

}  // namespace doppio::kernels
