#ifndef DOPPIO_OPERATORS_KERNELS_SOFTMAX_H_
#define DOPPIO_OPERATORS_KERNELS_SOFTMAX_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// Of each row, or its logarithm. y may be x. For float and double.
template <class T>
void Softmax(const Context& ctx, int64_t rows, int64_t columns, bool logarithm,
             const T* x, T* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SOFTMAX_H_
