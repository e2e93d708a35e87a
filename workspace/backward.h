// Derivatives as transforms of a net. docs/derivatives.md is the guide.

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

// The rest are like it, and may be applied to each other's results.

// Each of `wrt` gets the whole Jacobian of the blob `of`, under the name given
// or as X_grad. Its shape is that of `of`, followed by X's. It costs one
// forward pass, and a backward pass for each element of `of`.
DOPPIO_EXPORT NetDef WithJacobian(const NetDef& net, const std::string& of,
                                  const std::vector<GradientName>& wrt,
                                  const Registry& registry = DefaultRegistry());

// A Jacobian-vector product. Each of `wrt` moves along a blob of its shape: the
// one named, or X_tangent. Each of `of` gets the rate at which it then changes,
// under the name given or as Y_tangent.
DOPPIO_EXPORT NetDef
WithForwardDerivative(const NetDef& net, const std::vector<GradientName>& of,
                      const std::vector<GradientName>& wrt,
                      const Registry& registry = DefaultRegistry());

// Each of `wrt` gets the second derivatives of the sum of `of` by its own
// elements, under the name given or as X_hessian. Its shape is X's twice.
DOPPIO_EXPORT NetDef WithHessian(const NetDef& net, const std::string& of,
                                 const std::vector<GradientName>& wrt,
                                 const Registry& registry = DefaultRegistry());

// The Hessian of the sum of `of` by all of `wrt` together, times a vector whose
// parts are the blobs named, or X_tangent. The product's parts are X_hvp. The
// Hessian is never formed.
DOPPIO_EXPORT NetDef
WithHessianVectorProduct(const NetDef& net, const std::string& of,
                         const std::vector<GradientName>& wrt,
                         const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_BACKWARD_H_
