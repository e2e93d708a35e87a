// The operators' manual, from their schemas.

#ifndef DOPPIO_WORKSPACE_INSPECT_MANUAL_H_
#define DOPPIO_WORKSPACE_INSPECT_MANUAL_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/core/registry.h"

namespace doppio {

// A line for each operator.
DOPPIO_EXPORT std::string OperatorList(const Registry& registry);

// Of one operator, as Registry::Get gives it.
DOPPIO_EXPORT std::string ManualAsText(const OperatorKind& kind);
DOPPIO_EXPORT std::string ManualAsJson(const Registry& registry,
                                       const std::vector<std::string>& types);
// All operators: docs/operators.md.
DOPPIO_EXPORT std::string ManualAsMarkdown(const Registry& registry);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_MANUAL_H_
