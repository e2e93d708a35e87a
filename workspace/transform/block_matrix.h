// Rounding a matrix to the layout that QuantizedFC and MatMulNBits read.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_BLOCK_MATRIX_H_
#define DOPPIO_WORKSPACE_TRANSFORM_BLOCK_MATRIX_H_

#include <cstdint>
#include <optional>

#include "doppio/core/context.h"
#include "doppio/core/tensor.h"

namespace doppio::transform {

struct BlockFormat {
  int bits;
  int64_t block_size;
  bool pads_rows;  // To whole blocks.

  int64_t Blocks(int64_t length) const { return CeilDiv(length, block_size); }
  int64_t RowBytes(int64_t length) const {
    return CeilDiv((pads_rows ? Blocks(length) * block_size : length) * bits,
                   8);
  }
};

// A weight is (number - 2^(bits - 1)) * scale, with the scale of its block.
struct BlockMatrix {
  Tensor numbers;  // uint8 [rows, bytes], with the lowest bits of a byte first.
  Tensor scales;   // [rows, blocks], of the weights' type.
  // Sums of squares, of the weights and of their errors.
  double size = 0, error = 0;
};

// Quantises the rows of a float32 or float16 matrix, or else its columns. None
// if a weight is not finite.
std::optional<BlockMatrix> QuantizeRows(const Context& ctx,
                                        const Tensor& matrix, bool transposed,
                                        const BlockFormat& format);

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_BLOCK_MATRIX_H_
