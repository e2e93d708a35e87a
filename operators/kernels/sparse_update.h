// A step of Adagrad or Adam for some rows of a table.

#ifndef DOPPIO_OPERATORS_KERNELS_SPARSE_UPDATE_H_
#define DOPPIO_OPERATORS_KERNELS_SPARSE_UPDATE_H_

#include <cmath>
#include <cstdint>
#include <limits>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/gather.h"

namespace doppio::kernels {

// The methods are constexpr so that an accelerator can call them too.
template <class T>
struct SparseStep {
  // With Adam's correction for the moments' start at zero.
  constexpr T Rate() const {
    if (!means) return static_cast<T>(scalars[0]);
    const double t = scalars[1] + 1;
    return static_cast<T>(scalars[0] * std::sqrt(1 - std::pow(beta2, t)) /
                          (1 - std::pow(beta1, t)));
  }
  constexpr void Adagrad(int64_t at, T rate, T gradient) const {
    const T g = gradient + weight_decay * param[at];
    squares[at] = Flush(squares[at] + g * g);
    param[at] += rate * g / (std::sqrt(squares[at]) + epsilon);
  }
  constexpr void Adam(int64_t at, T rate, T g) const {
    means[at] = Flush(T(beta1) * means[at] + T(1 - beta1) * g);
    squares[at] = Flush(T(beta2) * squares[at] + T(1 - beta2) * g * g);
    param[at] += rate * means[at] / (std::sqrt(squares[at]) + epsilon);
  }
  // As in the dense rules: subnormal state would slow every later step.
  static constexpr T Flush(T x) {
    return std::abs(x) < std::numeric_limits<T>::min() ? 0 : x;
  }

  // These tables are [extent, width]. Adagrad has no means.
  T *param, *means, *squares;
  int64_t extent, width;
  const T* gradients;  // A row for each index.
  // The learning rate, and for Adam the number of earlier steps.
  const double* scalars;
  // Whether a row that several indices name takes one step, with the sum of
  // their gradients, or one for each in order.
  bool sum_repeats;
  T epsilon, weight_decay;
  double beta1, beta2;
};

namespace cpu {
template <class T>
void UpdateRows(const Context& ctx, const RowIndices& indices,
                const SparseStep<T>& step);
}  // namespace cpu

template <class T>
class SparseUpdateKernels {
 public:
  virtual ~SparseUpdateKernels() = default;
  virtual void UpdateRows(const RowIndices& indices,
                          const SparseStep<T>& step) = 0;
};

// In place. If an index is out of range, it throws and changes nothing.
template <class T>
void UpdateRows(const Context& ctx, const RowIndices& indices,
                const SparseStep<T>& step) {
  Dispatch(ctx, cpu::UpdateRows<T>, &SparseUpdateKernels<T>::UpdateRows,
           indices, step);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SPARSE_UPDATE_H_
