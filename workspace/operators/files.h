// With Save and Load, a net can read or replace any file that the process can,
// so the default registry refuses them. No other built-in operator touches
// files.

#ifndef DOPPIO_WORKSPACE_OPERATORS_FILES_H_
#define DOPPIO_WORKSPACE_OPERATORS_FILES_H_

#include <string_view>

#include "doppio/core/export.h"
#include "doppio/core/registry.h"

namespace doppio {

// A copy in which they work. Give it to a Workspace, or assign it to
// DefaultRegistry() before any net is made.
DOPPIO_EXPORT Registry WithFileOperators(const Registry& registry);

// A copy in which they have their manuals, but a net that holds one at any
// depth is refused before it runs. The refusal ends with `how_to_allow`.
DOPPIO_EXPORT Registry WithoutFileOperators(
    const Registry& registry,
    std::string_view how_to_allow =
        "give the workspace the registry from doppio::WithFileOperators");

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_FILES_H_
