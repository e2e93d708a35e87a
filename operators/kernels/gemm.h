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

// C = activation(alpha A B + beta C + bias). C is not read if beta is 0.
template <class T>
struct Product {
  Matrix<const T> a, b;
  Matrix<T> c;
  T alpha = 1, beta = 0;
  const T* bias = nullptr;  // One for each column.
  Activation activation = Activation::kNone;
};

// For float and double.
template <class T>
void Gemm(const Context& ctx, const Product<T>& product);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GEMM_H_
