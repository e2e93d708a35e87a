// Products with quantised weights, on the CPU only. The weights become floats a
// panel at a time, which stays in the cache for the ordinary product. So they
// take no more memory than their file does.

#ifndef DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_
#define DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"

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

// y = x w' + bias, where x is [m, length]. The bias may be null.
template <class T>
void MultiplyByBlocks(const Context& ctx, int64_t m, const T* x,
                      const BlockMatrix<T>& w, const T* bias, T* y);

// A row-major matrix of int8 or uint8, less its zero points of that type.
struct ByteMatrix {
  const uint8_t* data;
  int64_t rows, cols;
  bool is_signed;
  const uint8_t* zeros;   // May be null.
  bool has_column_zeros;  // Otherwise there is one for all.
};

// y = a b, exactly. Sums wrap around.
void MultiplyBytes(const Context& ctx, const ByteMatrix& a, const ByteMatrix& b,
                   int32_t* y);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_QUANTIZED_H_
