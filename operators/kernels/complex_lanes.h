// Batches of small complex matrices, one in each vector lane. Each kernel has
// the contract of the one that it is named after, but does only as many of the
// first matrices as suit the lanes, and returns how many that was.

#ifndef DOPPIO_OPERATORS_KERNELS_COMPLEX_LANES_H_
#define DOPPIO_OPERATORS_KERNELS_COMPLEX_LANES_H_

#include <atomic>
#include <cstdint>

#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {

template <class T>
struct ComplexLaneKernels {
  int64_t (*broadcast_gemm)(const Context& ctx, const Product<T>& first,
                            const NestedBatch& batch, Conjugates conjugates);
  // Clears `ok` if a matrix fails.
  int64_t (*try_cholesky)(const Context& ctx, Squares size, const T* a, T* l,
                          std::atomic<bool>& ok);
  int64_t (*cholesky_gradient)(const Context& ctx, Squares size, const T* l,
                               const T* dl, T* da);
  int64_t (*triangular_solve)(const Context& ctx, const Systems& systems,
                              TriangleForm form, const T* a, const T* b, T* x);
};

// They work within the caller's Launch.
template <class T>
const ComplexLaneKernels<T>& ComplexLaneKernelsFor(const Context& ctx);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_COMPLEX_LANES_H_
