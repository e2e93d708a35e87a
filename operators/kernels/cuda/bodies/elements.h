// Casts and random numbers.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ELEMENTS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ELEMENTS_H_

#include <numbers>

#include "doppio/core/dtype.h"
#include "doppio/core/random.h"
#include "doppio/operators/kernels/cuda/bodies/portable.h"

namespace doppio::kernels::cuda {

// One body for all pairs of types, which is bound by memory all the same.
struct CastElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    switch (from_type) {  // clang-format off
      case DType::kFloat32: return Store<double>(i, Load<float>(i));
      case DType::kFloat64: return Store<double>(i, Load<double>(i));
      case DType::kComplex64: return Store<double>(i, Load<float>(2 * i), Load<float>(2 * i + 1));
      case DType::kComplex128: return Store<double>(i, Load<double>(2 * i), Load<double>(2 * i + 1));
      case DType::kInt32: return Store<int64_t>(i, Load<int32_t>(i));
      case DType::kInt64: return Store<int64_t>(i, Load<int64_t>(i));
      default: return Store<int64_t>(i, Load<uint8_t>(i));
    }  // clang-format on
  }

  template <class T>
  DOPPIO_PORTABLE T Load(int64_t i) const {
    return static_cast<const T*>(from)[i];
  }

  template <class Wide>
  DOPPIO_PORTABLE void Store(int64_t i, Wide re, Wide im = 0) const {
    switch (to_type) {  // clang-format off
      case DType::kFloat32: return Put<float>(i, re);
      case DType::kFloat64: return Put<double>(i, re);
      case DType::kComplex64: Put<float>(2 * i, re); return Put<float>(2 * i + 1, im);
      case DType::kComplex128: Put<double>(2 * i, re); return Put<double>(2 * i + 1, im);
      case DType::kInt32: return Put<int32_t>(i, re);
      case DType::kInt64: return Put<int64_t>(i, re);
      case DType::kUInt8: return Put<uint8_t>(i, re);
      default: return Put<uint8_t>(i, int64_t{re != 0 || im != 0});
    }  // clang-format on
  }

  template <class T, class Wide>
  DOPPIO_PORTABLE void Put(int64_t i, Wide x) const {
    T& y = static_cast<T*>(to)[i];
    if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Wide>) {
      using Limits = std::numeric_limits<T>;
      y = x != x                                  ? 0
          : x <= static_cast<Wide>(Limits::min()) ? Limits::min()
          : x >= static_cast<Wide>(Limits::max()) ? Limits::max()
                                                  : static_cast<T>(x);
    } else {
      y = static_cast<T>(x);
    }
  }

  DType from_type, to_type;
  const void* from;
  void* to;
};

template <class T>
struct DrawElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    if constexpr (std::is_integral_v<T>) {
      const auto low = static_cast<int64_t>(a);
      const int64_t count = static_cast<int64_t>(b) - low + 1;
      y[i] = static_cast<T>(low + static_cast<int64_t>(random.Below(i, count)));
    } else if (gaussian) {
      // As Random::Normal.
      const double z =
          std::sqrt(-2 * std::log(1 - random.Uniform(2 * i))) *
          std::cos(2 * std::numbers::pi * random.Uniform(2 * i + 1));
      y[i] = static_cast<T>(a + b * z);
    } else {
      y[i] = Min(static_cast<T>(a + (b - a) * random.Uniform(i)), most);
    }
  }
  Random random;
  bool gaussian;
  double a, b;
  T most;  // Rounding must not reach the upper bound.
  T* y;
};

template <class T>
struct DropElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    const bool keep = given ? given[i] : random.Uniform(i) >= ratio;
    if (y) y[i] = x[i] * (keep ? scale : 0);
    if (mask) mask[i] = keep;
  }
  const bool* given;  // If it is null, the mask is drawn.
  Random random;
  double ratio;
  T scale;
  const T* x;
  T* y;
  bool* mask;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ELEMENTS_H_
