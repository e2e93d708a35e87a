#ifndef DOPPIO_WORKSPACE_INFERENCE_FORM_H_
#define DOPPIO_WORKSPACE_INFERENCE_FORM_H_

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/builtins.h"

namespace doppio {

// The net with `is_test` set wherever an operator has it: Dropout drops
// nothing, and SpatialBN uses its running statistics and leaves them alone.
NetDef InferenceForm(const NetDef& net,
                     const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INFERENCE_FORM_H_
