// Matrix products.

#ifndef DOPPIO_OPERATORS_KERNELS_GEMM_H_
#define DOPPIO_OPERATORS_KERNELS_GEMM_H_

#include <cstdint>
#include <span>
#include <type_traits>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/activation.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

// Element (i, j) is data[i * row_stride + j * col_stride]. One stride is 1.
template <class T>
struct Matrix {
  T* data;
  int64_t rows, cols;
  int64_t row_stride = cols, col_stride = 1;

  operator Matrix<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, cols, row_stride, col_stride};
  }
  Matrix t() const { return {data, cols, rows, col_stride, row_stride}; }
  T& operator()(int64_t i, int64_t j) const {
    return data[i * row_stride + j * col_stride];
  }
};

template <class T>
Matrix<T> Block(const Matrix<T>& m, int64_t row, int64_t col, int64_t rows,
                int64_t cols) {
  return {m.data + row * m.row_stride + col * m.col_stride, rows, cols,
          m.row_stride, m.col_stride};
}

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
  // What Pack made of B for this CPU. Then only B's size is read, and C must
  // be row-major.
  const T* packed_b = nullptr;
  // Narrow, if that is what PackNarrow made. Its elements are widened in the
  // cache, a block at a time.
  DType packed_type = kDTypeOf<T>;
};

// Repeats a product, each time with the operands so many elements further on.
// If C's step is 0, A B stands for the sum over the batch.
struct Batch {
  int64_t count;
  int64_t a_step, b_step, c_step;
};

// Batches of batches, from the innermost loop outwards. Only a lone product has
// a loop of count 1.
struct NestedBatch {
  // The product numbered `index` among those of the loops from `first_loop` on.
  template <class T>
  Product<T> At(Product<T> p, int64_t index, int first_loop) const {
    for (int d = first_loop; d < depth; index /= loops[d++].count) {
      const int64_t i = index % loops[d].count;
      p.a.data += i * loops[d].a_step;
      p.b.data += i * loops[d].b_step;
      p.c.data += i * loops[d].c_step;
    }
    return p;
  }

  Batch loops[Shape::kMaxRank] = {{1, 0, 0, 1}};
  int depth = 1;
  int64_t repeats = 1;  // Of the first loop.
};

// Which operands are conjugated. On an accelerator, each such operand is stored
// transposed.
struct Conjugates {
  bool a = false, b = false;
};

// `count` row-major matrices that follow one another without gaps.
struct Matrices {
  int64_t count, rows, cols;
};

namespace cpu {
template <class T>
void Gemm(const Context& ctx, const Product<T>& product);
template <class T>
void BatchGemm(const Context& ctx, const Product<T>& first, const Batch& batch);
template <class T>
void BroadcastGemm(const Context& ctx, const Product<T>& first,
                   const NestedBatch& batch, Conjugates conjugates);
template <class T>
void Gram(const Context& ctx, Matrices size, RealOf<T> scale, const T* x, T* y);
}  // namespace cpu

template <class T>
class ProductKernels {
 public:
  virtual ~ProductKernels() = default;
  virtual void Gemm(const Product<T>& product) = 0;
  virtual void BatchGemm(const Product<T>& first, const Batch& batch) = 0;
  virtual void BroadcastGemm(const Product<T>& first, const NestedBatch& batch,
                             Conjugates conjugates) = 0;
  virtual void Gram(Matrices size, RealOf<T> scale, const T* x, T* y) = 0;
};

// For float and double.
template <class T>
void Gemm(const Context& ctx, const Product<T>& product) {
  Dispatch(ctx, cpu::Gemm<T>, &ProductKernels<T>::Gemm, product);
}

// Products that do not depend on each other, as one piece of work for the
// threads. For float and double, on the CPU.
template <class T>
void GemmTogether(const Context& ctx, std::span<const Product<T>> products);

// For float and double. B is not packed. A sum over the batch on an accelerator
// takes a C without gaps, and no beta, bias or activation.
template <class T>
void BatchGemm(const Context& ctx, const Product<T>& first,
               const Batch& batch) {
  Dispatch(ctx, cpu::BatchGemm<T>, &ProductKernels<T>::BatchGemm, first, batch);
}

// C = A B for each product of the batch, which is not empty. C is row-major,
// and only a lone product may have a packed B. For the complex types too.
template <class T>
void BroadcastGemm(const Context& ctx, const Product<T>& first,
                   const NestedBatch& batch, Conjugates conjugates) {
  Dispatch(ctx, cpu::BroadcastGemm<T>, &ProductKernels<T>::BroadcastGemm, first,
           batch, conjugates);
}

// Y = scale X^H X for each matrix, exactly Hermitian. For the complex types
// too.
template <class T>
void Gram(const Context& ctx, Matrices size, RealOf<T> scale, const T* x,
          T* y) {
  Dispatch(ctx, cpu::Gram<T>, &ProductKernels<T>::Gram, size, scale, x, y);
}

// Rearranges a B that many products will use into PackedSize elements. For
// float and double, on the CPU.
template <class T>
int64_t PackedSize(const Context& ctx, int64_t rows, int64_t cols);
template <class T>
void Pack(const Context& ctx, const Matrix<const T>& b, T* packed);

// The same for a B of float16, bfloat16 or int8, which keeps its type. Of `b`
// only the sizes and strides are read.
template <class T>
int64_t PackedNarrowSize(const Context& ctx, int64_t rows, int64_t cols);
template <class T>
void PackNarrow(const Context& ctx, const Matrix<const T>& b, DType type,
                const void* elements, void* packed);

namespace internal {
// BatchGemm's general case: one product after another, none of them empty.
template <class T>
void GemmEach(const Context& ctx, const Product<T>& first, const Batch& batch);
}  // namespace internal

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_GEMM_H_
