// Floats of 16 bits. They are for storing: arithmetic is done in float.

#ifndef DOPPIO_CORE_HALF_H_
#define DOPPIO_CORE_HALF_H_

#include <bit>
#include <cstdint>

namespace doppio {

// IEEE 754's binary16: 5 bits of exponent and 10 of fraction.
struct Float16 {
  Float16() = default;

  // Rounds to the nearest, and ties to even.
  constexpr explicit Float16(float x) {
    const auto word = std::bit_cast<uint32_t>(x);
    const uint32_t size = word & 0x7fffffff;
    // Below 2^-14 the step is 2^-24, as it is for a float from 0.5 to 1.
    const uint32_t tiny =
        std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7ff;
    const uint32_t normal =
        (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    bits = static_cast<uint16_t>((word >> 16 & 0x8000) |
                                 (size > 0x7f800000    ? 0x7e00
                                  : size >= 143U << 23 ? 0x7c00
                                  : size < 113U << 23  ? tiny
                                                       : normal));
  }

  constexpr explicit operator float() const {
    const uint32_t size = bits & 0x7fffU;
    const auto tiny = std::bit_cast<uint32_t>(
        static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24F);
    const uint32_t normal =
        (size << 13) + ((size < 0x7c00 ? 112U : 224U) << 23);
    return std::bit_cast<float>((bits & 0x8000U) << 16 |
                                (size < 0x400 ? tiny : normal));
  }

  uint16_t bits;
};

// The upper half of a float.
struct BFloat16 {
  BFloat16() = default;

  // Rounds to the nearest, and ties to even.
  constexpr explicit BFloat16(float x) {
    const auto word = std::bit_cast<uint32_t>(x);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>(
        (is_nan ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16);
  }

  constexpr explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_HALF_H_
