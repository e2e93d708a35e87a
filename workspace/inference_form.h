// Switches a net from training to inference. Each function returns a changed
// copy, and is safe from several threads. Unknown operators stay as they are.

#ifndef DOPPIO_WORKSPACE_INFERENCE_FORM_H_
#define DOPPIO_WORKSPACE_INFERENCE_FORM_H_

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/builtins.h"

namespace doppio {

// The net with `is_test` set wherever an operator has it: Dropout drops
// nothing, and SpatialBN uses its running statistics and leaves them alone.
DOPPIO_EXPORT NetDef
InferenceForm(const NetDef& net, const Registry& registry = DefaultRegistry());

// What `doppio run` runs: `is_test` is set wherever it is unstated, unless the
// net has a backward pass. That shows in a gradient operator, in one marked
// `is_gradient_op`, or in a blob X_grad that the net writes for its blob X.
DOPPIO_EXPORT NetDef InferenceByDefault(
    const NetDef& net, const Registry& registry = DefaultRegistry());
// One net's backward pass may serve another's, so a plan is judged as a whole.
DOPPIO_EXPORT PlanDef InferenceByDefault(
    const PlanDef& plan, const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INFERENCE_FORM_H_
