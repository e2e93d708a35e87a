#ifndef DOPPIO_WORKSPACE_OPERATORS_FILES_H_
#define DOPPIO_WORKSPACE_OPERATORS_FILES_H_

#include "doppio/core/registry.h"

namespace doppio {

// A copy that lacks Save and Load, with which a net can read or replace any
// file that the process can. No other built-in operator touches files.
Registry WithoutFileOperators(const Registry& registry);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_FILES_H_
