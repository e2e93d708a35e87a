// The transforms of Y = A' [(G w G') . (B' x B)] A along one axis. They come
// from interpolation at 0, 1, -1, 2, -2 and infinity, and with eight points
// also at 1/2 and -1/2. G is applied most often, so its constant factors are
// left to the other two.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_TRANSFORMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_TRANSFORMS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_TRANSFORMS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_TRANSFORMS_INL_H_
#endif

#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::winograd {

namespace hn = hwy::HWY_NAMESPACE;
using V = gemm::Vector<float>;

HWY_INLINE V Times(float factor, V a) {
  return hn::Set(gemm::Tag<float>(), factor) * a;
}
// a + factor b
HWY_INLINE V Plus(V a, float factor, V b) {
  return hn::MulAdd(hn::Set(gemm::Tag<float>(), factor), b, a);
}

// B' x
HWY_INLINE void TransformInputs(const V (&x)[6], V (&y)[6]) {
  const V even = Plus(x[4], -4, x[2]), odd = Plus(x[3], -4, x[1]);
  const V far_even = x[4] - x[2], far_odd = x[3] - x[1];
  y[0] = Plus(x[0] - x[2], 0.25F, far_even);
  y[1] = even + odd;
  y[2] = even - odd;
  y[3] = Plus(far_even, 2, far_odd);
  y[4] = Plus(far_even, -2, far_odd);
  y[5] = Plus(x[5] - x[3], -4, far_odd);
}
HWY_INLINE void TransformInputs(const V (&x)[8], V (&y)[8]) {
  const V even = Plus(x[2] + x[6], -4.25F, x[4]),
          odd = Plus(x[1] + x[5], -4.25F, x[3]);
  const V far_even = Plus(Plus(x[6], 0.25F, x[2]), -1.25F, x[4]),
          far_odd = Plus(Plus(x[5], 0.25F, x[1]), -1.25F, x[3]);
  const V near_even = Plus(Plus(x[6], 4, x[2]), -5, x[4]),
          near_odd = Plus(Plus(x[5], 4, x[1]), -5, x[3]);
  y[0] = Plus(x[0] - x[6], 5.25F, x[4] - x[2]);
  y[1] = even + odd;
  y[2] = even - odd;
  y[3] = Plus(far_even, 2, far_odd);
  y[4] = Plus(far_even, -2, far_odd);
  y[5] = Plus(near_even, 0.5F, near_odd);
  y[6] = Plus(near_even, -0.5F, near_odd);
  y[7] = Plus(x[7] - x[1], 5.25F, x[3] - x[5]);
}

// G w: the values of the polynomial whose coefficients are the taps.
HWY_INLINE void TransformTaps(const V (&w)[3], V (&y)[6]) {
  const V even = w[0] + w[2], far_even = Plus(w[0], 4, w[2]);
  y[0] = w[0];
  y[1] = even + w[1];
  y[2] = even - w[1];
  y[3] = Plus(far_even, 2, w[1]);
  y[4] = Plus(far_even, -2, w[1]);
  y[5] = w[2];
}
// kTaps is odd, so the highest may be a zero that comes after the `last`.
template <int kTaps>
HWY_INLINE void TransformTaps(const V (&w)[kTaps], V last, V (&y)[8]) {
  constexpr float kPoints[] = {1, 2, 0.5F};
  y[0] = w[0];
  DOPPIO_UNROLL
  for (int i = 0; i < 3; ++i) {
    const float point = kPoints[i];
    V even = w[kTaps - 1], odd = w[kTaps - 2];
    DOPPIO_UNROLL
    for (int t = kTaps - 3; t >= 0; t -= 2) {
      even = Plus(w[t], point * point, even);
      if (t > 0) odd = Plus(w[t - 1], point * point, odd);
    }
    y[2 * i + 1] = Plus(even, point, odd);
    y[2 * i + 2] = Plus(even, -point, odd);
  }
  y[7] = last;
}

// A' x
HWY_INLINE void TransformSums(const V (&x)[6], V (&y)[4]) {
  const V even = Times(-1.0F / 6, x[1] + x[2]),
          odd = Times(-1.0F / 6, x[1] - x[2]);
  const V far_even = x[3] + x[4], far_odd = x[3] - x[4];
  y[0] = Plus(x[0] + even, 1.0F / 24, far_even);
  y[1] = Plus(odd, 1.0F / 12, far_odd);
  y[2] = Plus(even, 1.0F / 6, far_even);
  y[3] = Plus(odd + x[5], 1.0F / 3, far_odd);
}
// Calls emit(i, y[i]) for the first `count` of a tile's `outputs`.
template <class Emit>
HWY_INLINE void TransformSums(const V (&x)[8], int outputs, int count,
                              const Emit& emit) {
  const V unit[] = {Times(-2.0F / 9, x[1] + x[2]),
                    Times(-2.0F / 9, x[1] - x[2])};
  const V far[] = {x[3] + x[4], x[3] - x[4]},
          near[] = {x[5] + x[6], x[5] - x[6]};
  DOPPIO_UNROLL
  for (int i = 0; i < 7; ++i) {
    if (i >= count) break;
    const auto power = static_cast<float>(1 << i);
    V y = Plus(Plus(unit[i % 2], power / 90, far[i % 2]), 32 / (45 * power),
               near[i % 2]);
    if (i == 0) y = y + x[0];
    if (i == outputs - 1) y = y + x[7];
    emit(i, y);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_WINOGRAD_TRANSFORMS_INL_H_
