// Rewrites that save passes over memory.

#ifndef DOPPIO_WORKSPACE_EXECUTOR_FUSION_H_
#define DOPPIO_WORKSPACE_EXECUTOR_FUSION_H_

#include "doppio/workspace/executor/inference.h"

namespace doppio {

// Moves a bias into the matrix product before it, and relu, tanh and sigmoid
// into any layer that has an `activation` argument.
void FuseEpilogues(Inference& inference);

// Moves a Formula into the one that alone reads its result.
void FuseFormulas(Inference& inference);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_FUSION_H_
