#ifndef DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_
#define DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_

#include <complex>

#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// C = A B, with either factor conjugated first. C is row-major.
template <class T>
void ComplexGemm(const Context& ctx, const Matrix<const std::complex<T>>& a,
                 bool conjugate_a, const Matrix<const std::complex<T>>& b,
                 bool conjugate_b, const Matrix<std::complex<T>>& c);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COMPLEX_GEMM_H_
