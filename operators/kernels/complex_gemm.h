// Matrix products on the CPU for code that takes complex types as well.

#ifndef DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_
#define DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_

#include <cstdint>

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// C = alpha A B + beta C, with either factor conjugated first. Alpha and beta
// are real, and the product's other options are not set.
template <class T>
void GemmOfAnyType(const Context& ctx, const Product<T>& product,
                   Conjugates conjugates = {});

// A row-major complex matrix as a real one of twice the columns. A real matrix
// stays as it is.
template <class T>
auto AsReal(const Matrix<T>& m) {
  using Element = std::remove_const_t<T>;
  using R = std::conditional_t<std::is_const_v<T>, const RealOf<Element>,
                               RealOf<Element>>;
  constexpr int kParts = kPartsOf<Element>;
  return Matrix<R>{reinterpret_cast<R*>(m.data), m.rows, kParts * m.cols,
                   kParts * m.row_stride};
}

// Writes the real matrix that a complex B becomes, so that AsReal(A) times it
// is AsReal(A B). `room` has twice B's elements. It uses one thread, within the
// caller's Launch.
template <class T>
Matrix<const RealOf<T>> AsRealFactor(const Context& ctx,
                                     const Matrix<const T>& b,
                                     Conjugates conjugates, T* room);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_
