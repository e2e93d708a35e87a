#ifndef DOPPIO_WORKSPACE_TRAIN_NON_FINITE_H_
#define DOPPIO_WORKSPACE_TRAIN_NON_FINITE_H_

#include <string>

#include "doppio/workspace/workspace.h"

namespace doppio::train {

// Says why an EnforceFinite of the net fails: which blob or operator is the
// first on the way to it with NaN or an infinity. Empty if none fails. It runs
// the net one operator at a time, on this rank alone, and changes nothing.
std::string CauseOfNonFinite(const Workspace& workspace, const NetDef& net,
                             NetOptions options);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_NON_FINITE_H_
