// Kernels that move the entries of matrices, in float, double, Complex64 and
// Complex128.

#ifndef DOPPIO_OPERATORS_KERNELS_MATRIX_PARTS_H_
#define DOPPIO_OPERATORS_KERNELS_MATRIX_PARTS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {

namespace cpu {
template <class T>
void BandPart(const Context& ctx, Matrices size, int64_t lower, int64_t upper,
              const T* a, T* y);
template <class T>
void SetDiag(const Context& ctx, Matrices size, const Systems& sources,
             const T* a, const T* d, T* y);
template <class T>
void Adjoint(const Context& ctx, Matrices size, const T* a, T* y);
template <class T>
void Eye(const Context& ctx, Matrices size, T* y);
}  // namespace cpu

template <class T>
class MatrixPartKernels {
 public:
  virtual ~MatrixPartKernels() = default;
  virtual void BandPart(Matrices size, int64_t lower, int64_t upper, const T* a,
                        T* y) = 0;
  virtual void SetDiag(Matrices size, const Systems& sources, const T* a,
                       const T* d, T* y) = 0;
  virtual void Adjoint(Matrices size, const T* a, T* y) = 0;
  virtual void Eye(Matrices size, T* y) = 0;
};

// Keeps so many diagonals below and above the main one, or all if the number is
// negative. The rest of y is 0. y may be a.
template <class T>
void BandPart(const Context& ctx, Matrices size, int64_t lower, int64_t upper,
              const T* a, T* y) {
  Dispatch(ctx, cpu::BandPart<T>, &MatrixPartKernels<T>::BandPart, size, lower,
           upper, a, y);
}

// A with D as its diagonal. `size` is Y's, and A and D broadcast as the
// operands of `sources`, whose systems are 1 by 1. y may be a.
template <class T>
void SetDiag(const Context& ctx, Matrices size, const Systems& sources,
             const T* a, const T* d, T* y) {
  Dispatch(ctx, cpu::SetDiag<T>, &MatrixPartKernels<T>::SetDiag, size, sources,
           a, d, y);
}

// The conjugate transpose. `size` is A's.
template <class T>
void Adjoint(const Context& ctx, Matrices size, const T* a, T* y) {
  Dispatch(ctx, cpu::Adjoint<T>, &MatrixPartKernels<T>::Adjoint, size, a, y);
}

// Ones on the main diagonal, and zeros elsewhere.
template <class T>
void Eye(const Context& ctx, Matrices size, T* y) {
  Dispatch(ctx, cpu::Eye<T>, &MatrixPartKernels<T>::Eye, size, y);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_MATRIX_PARTS_H_
