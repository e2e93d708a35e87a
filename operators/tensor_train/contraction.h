#ifndef DOPPIO_OPERATORS_TENSOR_TRAIN_CONTRACTION_H_
#define DOPPIO_OPERATORS_TENSOR_TRAIN_CONTRACTION_H_

#include <cstdint>

#include "doppio/core/argument.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::tensor_train {

// C[d] = A' B[d], where A is [k, m], B is [count, k, n] and C is [count, m, n].
struct Contraction {
  int64_t k = 0, m = 0, n = 0;

  template <class T>
  void Run(const Context& ctx, int64_t count, const T* a, const T* b,
           T* c) const {
    kernels::BatchGemm<T>(ctx, {{a, m, k, 1, m}, {b, k, n}, {c, m, n}},
                          {count, 0, k * n, m * n});
  }

  Arguments ToArguments() const { return {{"K", k}, {"M", m}, {"N", n}}; }
};

}  // namespace doppio::tensor_train

#endif  // DOPPIO_OPERATORS_TENSOR_TRAIN_CONTRACTION_H_
