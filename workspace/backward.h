#ifndef DOPPIO_WORKSPACE_BACKWARD_H_
#define DOPPIO_WORKSPACE_BACKWARD_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/builtins.h"

namespace doppio {

// A blob, and the one that holds its gradient.
struct GradientName {
  std::string blob;
  std::string gradient;
};

// Returns the net followed by its backward pass. It needs no data.
//
// `of` are the results to differentiate. Where no gradient is named for one, it
// is all ones. Each of `wrt` gets its gradient under the name given, or else as
// X_grad: dense, shaped like X, and zero if nothing depends on X. If X is fed,
// it is the gradient at the value fed. If the net declares its outputs, these
// gradients join them.
//
// Throws ErrorCode::kNoGradient if an operator on the way has none.
DOPPIO_EXPORT NetDef
WithBackwardPass(const NetDef& net, const std::vector<GradientName>& of,
                 const std::vector<GradientName>& wrt,
                 const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_BACKWARD_H_
