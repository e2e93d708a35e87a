// The operators that need nets, files or whole blobs. Each call adds a family,
// and throws if the registry has it already.

#ifndef DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_
#define DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_

#include "doppio/core/export.h"

namespace doppio {

class Registry;

DOPPIO_EXPORT void RegisterControlFlow(Registry& r);
DOPPIO_EXPORT void RegisterFiles(Registry& r);
DOPPIO_EXPORT void RegisterCollectives(Registry& r);
DOPPIO_EXPORT void RegisterPrint(Registry& r);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_FAMILIES_H_
