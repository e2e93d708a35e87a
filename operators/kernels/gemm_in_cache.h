// The product's register tiles, for a CPU kernel that does its own blocking.

#ifndef DOPPIO_OPERATORS_KERNELS_GEMM_IN_CACHE_H_
#define DOPPIO_OPERATORS_KERNELS_GEMM_IN_CACHE_H_

#include <cstdint>

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// Rows to bring into the L2 cache meanwhile: the first few cache lines of as
// many as the product is deep. They need not exist.
struct RowsAhead {
  const void* first = nullptr;
  int64_t stride_bytes = 0;
};

// On the calling thread, for a B and a C that are row-major and in the cache.
// Nothing is packed, so A may have any strides.
template <class T>
void GemmInCache(const Context& ctx, const Product<T>& product,
                 RowsAhead ahead = {});

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GEMM_IN_CACHE_H_
