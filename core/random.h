#ifndef DOPPIO_CORE_RANDOM_H_
#define DOPPIO_CORE_RANDOM_H_

#include <cstdint>

#include "doppio/core/export.h"

namespace doppio {

// An endless array of random numbers, each a function of the key and its index
// alone, so that any split of the work among threads draws the same ones.
// It is SplitMix64, and not for cryptography.
class DOPPIO_EXPORT Random {
 public:
  Random() = default;
  constexpr explicit Random(uint64_t key) : key_(key) {}

  // Another array, independent of this one and of other streams.
  Random Fork(uint64_t stream) const { return Random(Mix(~Bits(stream))); }

  constexpr uint64_t Bits(uint64_t i) const {
    return Mix(key_ + (i + 1) * 0x9e3779b97f4a7c15);
  }
  // In [0, 1).
  constexpr double Uniform(uint64_t i) const {
    return static_cast<double>(static_cast<int64_t>(Bits(i) >> 11)) * 0x1p-53;
  }
  // In [0, count).
  constexpr uint64_t Below(uint64_t i, uint64_t count) const {
    return static_cast<uint64_t>(__uint128_t{Bits(i)} * count >> 64);
  }
  // Of mean 0 and variance 1. Uses up indices 2i and 2i + 1.
  double Normal(uint64_t i) const;

 private:
  static constexpr uint64_t Mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  uint64_t key_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_RANDOM_H_
