#ifndef DOPPIO_OPERATORS_KERNELS_INDICES_H_
#define DOPPIO_OPERATORS_KERNELS_INDICES_H_

#include <cstdint>

namespace doppio::kernels {

// Of int64 if `wide`, and else of int32. It is constexpr so that an accelerator
// can call it too.
constexpr int64_t IndexAt(const void* indices, bool wide, int64_t i) {
  return wide ? static_cast<const int64_t*>(indices)[i]
              : static_cast<const int32_t*>(indices)[i];
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_INDICES_H_
