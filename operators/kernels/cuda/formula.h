#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_FORMULA_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_FORMULA_H_

#include "doppio/operators/kernels/cuda/bodies/formula.h"
#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {

// The formula has its inputs and outputs filled in.
template <class T>
void QueueFormula(Queue& queue, const FlatFormula& formula) {
  const EvaluateFormula<T> body(formula);
  queue.ForTeams(CeilDiv(formula.size, body.kElements), kWarp, body,
                 body.shared_bytes());
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_FORMULA_H_
