#ifndef DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_

#include <optional>
#include <string>
#include <string_view>

#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/workspace/executor/inference.h"

namespace doppio {

// Gives each convolution the scaling of its channels and the residual sum that
// follow it, and keeps images with their channels last from one operator to the
// next.
void RewriteConvolutions(Inference& inference);

// The rest are its parts.

// Merges a Mul or an Add along the channels into the AffineChannel before it.
void MergeChannelScalings(Inference& inference);

// A string argument of the node.
std::string TextOf(const Node& node, std::string_view name,
                   const char* fallback);

// The f of a node that is the formula f(a, b) or f(b, a) of its two inputs.
std::optional<kernels::Function> FunctionOfTwo(const Node& node);

// Appends a task that serves `user`, and returns its one output, which is new
// unless it is given.
Value EmitTask(Inference& inference, std::string_view type,
               const Values& inputs, const Node& user,
               const Arguments& args = {}, Value output = {});

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CONV_REWRITES_H_
