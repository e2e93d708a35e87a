// What the two ways to compute a part of a product share.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PART_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PART_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PART_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PART_INL_H_
#endif

#include <hwy/highway.h>

#include <utility>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::gemm {

// Tables of tiles hold each at [(vectors - 1) * kMostRows + rows - 1].
inline constexpr int kMostRows = TileRows(1);
using TileIndices = std::make_integer_sequence<int, kMostRows * kTileVectors>;

// The part of C that one thread computes.
struct Part {
  int64_t row, row_end, col, col_end;
};

template <class T>
Result<T> ResultAt(const Product<T>& p, int64_t i, int64_t j) {
  return {p.c.data + i * p.c.row_stride + j,
          p.c.row_stride,
          p.alpha,
          p.beta,
          p.bias ? p.bias + j : nullptr,
          p.row_bias ? p.row_bias + i : nullptr,
          p.activation == Activation::kRelu};
}

// Relu is applied in registers; others follow while C is still in the cache.
template <class T>
HWY_INLINE void ApplySlowActivation(Activation activation, const Matrix<T>& c) {
  if (activation > Activation::kRelu) image::ApplyActivation(activation, c);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_GEMM_PART_INL_H_
