// Copies, casts, random numbers and reductions.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ELEMENTS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_ELEMENTS_H_

#include <numbers>

#include "doppio/core/dtype.h"
#include "doppio/core/random.h"
#include "doppio/operators/kernels/cuda/bodies/portable.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels::cuda {

// In the next two, T stands for any element type of its size.
struct TwoWords {
  uint64_t words[2];
};

template <class T>
struct CopyElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    to[targets.Offset(i)] = from[sources.Offset(i)];
  }
  const T* from;
  T* to;
  Loops sources, targets;
};

template <class T>
struct FillElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const { to[i] = value; }
  T* to;
  T value;
};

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
      case DType::kBool: return Put<uint8_t>(i, int64_t{re != 0 || im != 0});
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

// [outer, length, inner] becomes [outer, parts, inner]. Part p has the terms p,
// p + parts, ..., so that neighbouring threads read neighbouring elements.
template <class T>
struct ReduceParts {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    using Limits = std::numeric_limits<T>;
    constexpr bool kReal = std::is_floating_point_v<T>;
    const T top = kReal ? Limits::infinity() : Limits::max();
    const T bottom = kReal ? -Limits::infinity() : Limits::lowest();
    const T* line = x + i / inner / parts * length * inner + i % inner;
    T result = reducer == Reducer::kMax   ? bottom
               : reducer == Reducer::kMin ? top
                                          : 0;
    for (int64_t k = i / inner % parts; k < length; k += parts)
      result = Combine(result, line[k * inner]);
    if constexpr (kReal) {
      result /= divisor;
      if (root) result = std::sqrt(result);
    }
    y[i] = result;
  }

  DOPPIO_PORTABLE T Combine(T result, T term) const {
    if (reducer == Reducer::kMax) return Max(result, term);
    if (reducer == Reducer::kMin) return Min(result, term);
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<uint64_t>(result) +
                            static_cast<uint64_t>(term));
    } else {
      return result + (reducer == Reducer::kSumAbs       ? std::abs(term)
                       : reducer == Reducer::kSumSquares ? term * term
                                                         : term);
    }
  }

  int64_t length, inner, parts;
  Reducer reducer;
  const T* x;
  T* y;
  T divisor;
  bool root;
};

template <class T>
struct FindExtreme {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    const T* line = x + i / inner * length * inner + i % inner;
    T best = line[0];
    int64_t at = 0;
    for (int64_t k = 1; k < length && best == best; ++k) {
      const T next = line[k * inner];
      if ((largest ? next > best : next < best) || next != next) {
        best = next;
        at = k;
      }
    }
    positions[i] = at;
  }
  int64_t length, inner;
  bool largest;
  const T* x;
  int64_t* positions;
};

template <class T>
struct SpreadElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    x[i] = y[i / inner / length * inner + i % inner] / divisor;
  }
  int64_t length, inner;
  const T* y;
  T* x;
  T divisor;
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
