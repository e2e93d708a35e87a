#ifndef DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_

#include "doppio/workspace/executor/inference.h"

namespace doppio {

// Gives each convolution the scaling of its channels and the residual sum that
// follow it, and keeps images with their channels last from one operator to the
// next.
void RewriteConvolutions(Inference& inference);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_
