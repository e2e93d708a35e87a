#ifndef DOPPIO_OPERATORS_KERNELS_FINITE_H_
#define DOPPIO_OPERATORS_KERNELS_FINITE_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// For float and double.
template <class T>
bool AllFinite(const Context& ctx, const T* x, int64_t count);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FINITE_H_
