// The vectorised loops of the factorizations that are not matrix products, in
// float, double, Complex64 and Complex128. They use one thread, within the
// caller's Launch.

#ifndef DOPPIO_OPERATORS_KERNELS_COLUMN_KERNELS_H_
#define DOPPIO_OPERATORS_KERNELS_COLUMN_KERNELS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// A multiple of every vector's length, and of a cache line's.
inline constexpr int64_t kColumnBlock = 16;

// Each matrix has contiguous columns, unless it says otherwise.
template <class T>
struct ColumnKernels {
  // y = A^H x.
  void (*dots)(const Matrix<const T>& a, const T* x, T* y);
  // y += alpha A x.
  void (*add)(const Matrix<const T>& a, RealOf<T> alpha, const T* x, T* y);
  // Adds to y the terms of a Hermitian matrix times x that come from some of
  // its columns, and from their mirror image. A has their rows from a square
  // of kColumnBlock on the diagonal down, and its first column is the square's
  // column `first`. The vectors begin with A's rows.
  void (*add_hermitian)(const Matrix<const T>& a, int64_t first, const T* x,
                        T* y);
  // y = factor x, or factor conj(x). They may be the same.
  void (*scale)(int64_t n, T factor, bool conjugate, const T* x, T* y);
  RealOf<T> (*sum_of_squares)(int64_t n, const T* x);
  // The largest magnitude of any part, or NaN unless all are finite.
  RealOf<T> (*largest)(int64_t n, const T* x);
  // The index of the first entry with the largest modulus. Its square must not
  // overflow.
  int64_t (*largest_at)(int64_t n, const T* x);
  // For a complex T: the two real rows that a row of B becomes in a real
  // product, as complex_gemm.cc describes.
  void (*split_row)(int64_t n, Conjugates conjugates, const T* x, T* for_real,
                    T* for_imaginary);
  // For a complex T: turns the transpose of a lower triangle into that of its
  // Cholesky factor, and returns whether all pivots were positive and finite.
  // It is row-major, and its rows have room for whole vectors. It spoils the
  // rest.
  bool (*factor_rows)(const Matrix<T>& a);
};

template <class T>
const ColumnKernels<T>& ColumnKernelsFor(const Context& ctx);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COLUMN_KERNELS_H_
