// The matrix product.

#ifndef DOPPIO_OPERATORS_KERNELS_GEMM_H_
#define DOPPIO_OPERATORS_KERNELS_GEMM_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

// Element (i, j) is data[i * row_stride + j * col_stride]. One stride is 1.
template <class T>
struct Matrix {
  T* data;
  int64_t rows, cols;
  int64_t row_stride = cols, col_stride = 1;

  Matrix t() const { return {data, cols, rows, col_stride, row_stride}; }
  T& operator()(int64_t i, int64_t j) const {
    return data[i * row_stride + j * col_stride];
  }
};

enum class Activation { kNone, kRelu, kTanh, kSigmoid };

// C = activation(alpha A B + beta C + bias). C is not read if beta is 0, and
// shares no element with the rest.
template <class T>
struct Product {
  Matrix<const T> a, b;
  Matrix<T> c;
  T alpha = 1, beta = 0;
  const T* bias = nullptr;  // One for each column.
  Activation activation = Activation::kNone;
  const T* row_bias = nullptr;  // One for each row.
  // What Pack made of B for this device. Then only B's size is read, and C must
  // be row-major.
  const T* packed_b = nullptr;
};

// Repeats a product, each time with the operands so many elements further on.
// If C's step is 0, A B stands for the sum over the batch.
struct Batch {
  int64_t count;
  int64_t a_step, b_step, c_step;
};

// All of these are for float and double.

template <class T>
void Gemm(const Context& ctx, const Product<T>& product);

// B is not packed.
template <class T>
void BatchGemm(const Context& ctx, const Product<T>& first, const Batch& batch);

// Rearranges a B that many products will use into PackedSize elements.
template <class T>
int64_t PackedSize(const Context& ctx, int64_t rows, int64_t cols);
template <class T>
void Pack(const Context& ctx, const Matrix<const T>& b, T* packed);

namespace internal {
// BatchGemm's general case: one product after another, none of them empty.
template <class T>
void GemmEach(const Context& ctx, const Product<T>& first, const Batch& batch);
}  // namespace internal

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GEMM_H_
