// The operators' manual, from their schemas.

#ifndef DOPPIO_WORKSPACE_MANUAL_H_
#define DOPPIO_WORKSPACE_MANUAL_H_

#include <string>
#include <vector>

#include "doppio/core/registry.h"

namespace doppio {

// A line for each operator.
std::string OperatorList(const Registry& registry);

std::string ManualAsText(const OperatorKind& kind);
std::string ManualAsJson(const Registry& registry,
                         const std::vector<std::string>& types);
// All operators: docs/operators.md.
std::string ManualAsMarkdown(const Registry& registry);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_MANUAL_H_
