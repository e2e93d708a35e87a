#ifndef DOPPIO_WORKSPACE_TRANSFORM_RELATIVE_ERROR_H_
#define DOPPIO_WORKSPACE_TRANSFORM_RELATIVE_ERROR_H_

#include "doppio/core/tensor.h"

namespace doppio::transform {

// |rough - exact| / |exact| in the Frobenius norm, of tensors on the host. It
// is infinite if their shapes differ. Equal infinities count as no error.
double RelativeError(const Tensor& exact, const Tensor& rough);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_RELATIVE_ERROR_H_
