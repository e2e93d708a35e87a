// Products with a B of at most 8 by 8, as filters and geometry have them.

#ifndef DOPPIO_OPERATORS_KERNELS_GEMM_TINY_H_
#define DOPPIO_OPERATORS_KERNELS_GEMM_TINY_H_

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

inline constexpr int kTiny = 8;

namespace internal {
template <class T>
bool TinyGemm(const Context& ctx, const Product<T>& first, const Batch& batch);
}  // namespace internal

// On the CPU, for float and double. Computes C = A B for each product of a
// batch that is not summed, or else does nothing and returns false.
template <class T>
[[gnu::always_inline]] inline bool TryTinyGemm(const Context& ctx,
                                               const Product<T>& p,
                                               const Batch& batch = {1, 0, 0,
                                                                     1}) {
  const int64_t n = p.c.cols, depth = p.a.cols;
  if (n > kTiny || depth > kTiny) [[likely]]
    return false;
  const bool is_plain = !p.packed_b && p.alpha == 1 && p.beta == 0 && !p.bias &&
                        !p.row_bias && p.activation == Activation::kNone;
  const bool is_dense =
      (n == 1 || (p.c.col_stride == 1 && p.b.col_stride >= 0 &&
                  p.b.col_stride <= kTiny)) &&
      (p.c.rows == 1 || p.c.row_stride == n);
  return is_plain && is_dense && n > 0 && depth > 0 && p.c.rows > 0 &&
         batch.count > 0 && internal::TinyGemm(ctx, p, batch);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GEMM_TINY_H_
