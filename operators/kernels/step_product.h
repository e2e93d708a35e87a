// The products inside a recurrent layer's loop, for float and double.
//
// They use Gemm's register tiles, but copy no operand and take no scratch
// memory, since the loop lays its matrices out for them. Meanwhile they can
// fetch what the next step will need, which would otherwise wait for memory.

#ifndef DOPPIO_OPERATORS_KERNELS_STEP_PRODUCT_H_
#define DOPPIO_OPERATORS_KERNELS_STEP_PRODUCT_H_

#include <cstdint>
#include <span>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// A number of elements, rounded up to whole cache lines and so to vectors.
template <class T>
constexpr int64_t WholeLines(int64_t count) {
  return RoundUp(count, 64 / sizeof(T));
}

// A stride for rows of so many elements. It is an odd number of cache lines, so
// that a column is spread over all of the cache's sets.
template <class T>
constexpr int64_t SpreadStride(int64_t cols) {
  return WholeLines<T>(cols) | WholeLines<T>(1);
}

// Whether so many elements fit a core's L2 cache, beside some other work.
template <class T>
constexpr bool StaysCached(int64_t count) {
  return count * int64_t{sizeof(T)} <= 768 << 10;
}

// C = A B + beta C + bias, where C is row-major.
template <class T>
struct StepProduct {
  Matrix<const T> a;
  // Row-major, unless it is `packed`: then its data is what PackPanels made.
  Matrix<const T> b;
  Matrix<T> c;
  T beta = 0;
  const T* bias = nullptr;
  bool packed = false;
  // Takes B from its end, which the product before may have left in the cache.
  bool backwards = false;
  std::span<const std::span<const T>> fetch = {};
};

template <class T>
void MultiplyStep(const Context& ctx, const StepProduct<T>& product);

// Writes b.rows * WholeLines(b.cols) elements at most.
template <class T>
void PackPanels(const Context& ctx, const Matrix<const T>& b, T* packed);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_STEP_PRODUCT_H_
