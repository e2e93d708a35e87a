#ifndef DOPPIO_WORKSPACE_BUILTINS_H_
#define DOPPIO_WORKSPACE_BUILTINS_H_

#include "doppio/core/export.h"

namespace doppio {

class Registry;

// The registry that is used unless another is named. It starts with every
// built-in operator, but refuses Save and Load (workspace/operators/files.h).
// Add to it before other threads use it.
DOPPIO_EXPORT Registry& DefaultRegistry();

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_BUILTINS_H_
