// From the number of an item to its place in a tensor.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_INDEXING_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_INDEXING_H_

#include <bit>
#include <concepts>
#include <cstdint>

#include "doppio/operators/kernels/cuda/bodies/portable.h"

namespace doppio::kernels::cuda {

// An extent by which a body divides numbers that are not negative. A GPU has no
// instruction to divide integers, so this multiplies by the reciprocal, as
// Granlund and Montgomery do: for s = ceil(log2 d) and m = floor(2^(64 + s) /
// d)
// + 1, floor(n / d) = floor(n m / 2^(64 + s)).
class Divisor {
 public:
  Divisor(int64_t extent = 1) : extent_(extent) {
    if (extent <= 1) return;
    shift_ = std::bit_width<uint64_t>(extent - 1);
    multiplier_ =
        static_cast<uint64_t>((__uint128_t{1} << (64 + shift_)) / extent) + 1;
  }

  DOPPIO_PORTABLE operator int64_t() const { return extent_; }

  template <std::integral Index>
  friend DOPPIO_PORTABLE Index operator/(Index dividend, const Divisor& d) {
    const auto n = static_cast<uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(n, d.multiplier_);
#else
    const auto high =
        static_cast<uint64_t>(__uint128_t{n} * d.multiplier_ >> 64);
#endif
    return static_cast<Index>((high + n) >> static_cast<int>(d.shift_));
  }
  template <std::integral Index>
  friend DOPPIO_PORTABLE Index operator%(Index dividend, const Divisor& d) {
    return dividend - dividend / d * static_cast<Index>(d.extent_);
  }

 private:
  int64_t extent_;
  uint64_t multiplier_ = 0;  // m - 2^64.
  uint64_t shift_ = 0;
};

// Where item i of a nest of loops lies.
struct Loops {
  DOPPIO_PORTABLE int64_t Offset(int64_t i) const {
    int64_t offset = 0;
    for (int k = 0; k + 1 < count; ++k) {
      offset += i % extents[k] * strides[k];
      i = i / extents[k];
    }
    return count > 0 ? offset + i * strides[count - 1] : 0;
  }
  // Adds a loop around the others.
  void Add(int64_t extent, int64_t stride) {
    if (extent == 1) return;
    if (count > 0 && stride == extents[count - 1] * strides[count - 1]) {
      extents[count - 1] = extents[count - 1] * extent;
    } else {
      extents[count] = extent;
      strides[count++] = stride;
    }
  }

  static constexpr int kMost = 24;  // A tiling has two for each axis.
  int count = 0;
  Divisor extents[kMost] = {};
  int64_t strides[kMost] = {};
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_INDEXING_H_
