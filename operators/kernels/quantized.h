// Weights of a few bits with a scale for each block, on the CPU only. No kernel
// widens more of them than stays in the cache.

#ifndef DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_
#define DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/activation.h"

namespace doppio::kernels {

// Rows of unsigned numbers of 2, 4 or 8 bits, with the lowest bits of a byte
// first. Each row is cut into blocks, of which the last may be short.
struct BlockLayout {
  int64_t blocks() const { return CeilDiv(length, block); }
  int64_t BytesFor(int64_t count) const { return CeilDiv(count, 8 / bits); }
  int Number(const uint8_t* bytes, int64_t i) const {
    return (bytes[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  }

  int64_t rows = 0, length = 0, row_bytes = 0, block = 1;
  int bits = 4;
};

// A number q stands for (q - zero) scale, with those of its block.
template <class T>
struct BlockMatrix : BlockLayout {
  const uint8_t* numbers;
  const T* scales;
  // At most one of these. With neither, zero is 2^(bits - 1).
  const T* zeros;
  const uint8_t* packed_zeros;  // Each row begins a new byte.
};

// For float and double. y is [rows, length].
template <class T>
void Dequantize(const Context& ctx, const BlockMatrix<T>& w, T* y);

// The elements of a row of the input that share a scale when it is quantised.
inline constexpr int kInputGroup = 32;
// The scale is the largest magnitude among them, or else this, over 127.
inline constexpr float kLeastInputRange = 1e-35F;

// y = activation(x w' + bias + residual), where x is [rows, length].
template <class T>
struct BlockProduct {
  int64_t rows;
  const T* x;
  T* y;
  const T *bias = nullptr, *residual = nullptr;
  // Whether x is first rounded to whole multiples of its groups' scales.
  bool quantizes_input = false;
  Activation activation = {};
};

// For float and double, and any layout.
template <class T>
void MultiplyByBlocks(const Context& ctx, const BlockProduct<T>& product,
                      const BlockMatrix<T>& w);

// The faster form of a matrix with float scales, and with packed zero points or
// none. Each part is rearranged alone, for this device.
struct PackedBlocks : BlockLayout {
  enum Part { kNumbers, kScales, kZeros };

  // Whether a matrix has this form, for a product that does or does not
  // quantise its input.
  static bool Suits(const BlockLayout& layout, bool quantizes_input) {
    return layout.bits > 2 && layout.rows > 0 && layout.length > 0 &&
           layout.block % (quantizes_input ? kInputGroup : 8) == 0;
  }
  static int64_t Bytes(const Context& ctx, const BlockLayout& layout,
                       Part part);
  static void Pack(const Context& ctx, const BlockLayout& layout, Part part,
                   const void* from, void* to);
  // The inverse of Pack for kNumbers. For kScales, Pack only moves elements.
  static void UnpackNumbers(const Context& ctx, const BlockLayout& layout,
                            const void* from, void* to);

  const uint8_t* numbers;
  const float* scales;
  const uint8_t* zeros;  // May be null.
};

// `native` may be true only if HasByteDot. It changes no result.
void MultiplyByBlocks(const Context& ctx, const BlockProduct<float>& product,
                      const PackedBlocks& w, bool native);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_
