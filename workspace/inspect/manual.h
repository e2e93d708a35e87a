// The operators' manual, from their schemas.

#ifndef DOPPIO_WORKSPACE_INSPECT_MANUAL_H_
#define DOPPIO_WORKSPACE_INSPECT_MANUAL_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/core/registry.h"

namespace doppio {

// A line for each operator, under the title of its family. Gradient operators
// come after the families, and a plugin's operators last.
DOPPIO_EXPORT std::string OperatorList(const Registry& registry);

// Of one operator, as Registry::Get gives it.
DOPPIO_EXPORT std::string ManualAsText(const OperatorKind& kind);
DOPPIO_EXPORT std::string ManualAsJson(const Registry& registry,
                                       const std::vector<std::string>& types);
// All operators in one document, in alphabetical order.
DOPPIO_EXPORT std::string ManualAsMarkdown(const Registry& registry);

// Writes the index operators.md, and a page for each family in operators/, as
// they are in docs/. Makes the folders if need be.
DOPPIO_EXPORT void WriteManual(const Registry& registry,
                               const std::string& folder);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_MANUAL_H_
