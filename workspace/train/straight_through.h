#ifndef DOPPIO_WORKSPACE_TRAIN_STRAIGHT_THROUGH_H_
#define DOPPIO_WORKSPACE_TRAIN_STRAIGHT_THROUGH_H_

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/builtins.h"

namespace doppio::train {

// No gradient passes an activation that is quantised and dequantised again. In
// the net that this returns, it passes the rounding unchanged and stops where
// the number saturates. The values stay the same.
NetDef WithStraightThroughRounding(NetDef net, const Registry& registry);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_STRAIGHT_THROUGH_H_
