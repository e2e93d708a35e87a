// The optimizers that need nothing but the gradient.

#ifndef DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_
#define DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_

#include <string>
#include <vector>

#include "doppio/workspace/train/options.h"
#include "doppio/workspace/train/step_writer.h"

namespace doppio::train {

// Stores each parameter's next version, and the optimizer's state, whose names
// start with `prefix`.
void WriteFirstOrderUpdate(StepWriter& w,
                           const std::vector<std::string>& parameters,
                           const std::string& prefix,
                           const TrainingOptions& options);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_FIRST_ORDER_H_
