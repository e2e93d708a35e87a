#ifndef DOPPIO_OPERATORS_KERNELS_MOMENTS_H_
#define DOPPIO_OPERATORS_KERNELS_MOMENTS_H_

#include "doppio/core/context.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels {

// The means of x - center and of its square, in one pass over x. `center` has
// an element for each result. For float and double, and not for a stream.
template <class T>
void MomentsAbout(const Context& ctx, const ReductionPlan& plan, const T* x,
                  const T* center, T* first, T* second);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_MOMENTS_H_
