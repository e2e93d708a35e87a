// The reference for Scan, While and If, which need a registry to run their
// nets.

#ifndef DOPPIO_WORKSPACE_CHECK_REGION_REFERENCE_H_
#define DOPPIO_WORKSPACE_CHECK_REGION_REFERENCE_H_

#include <vector>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/workspace/check/subject.h"

namespace doppio::check {

// Whether the nets list their ports, as the reference needs.
bool HasBodies(const Arguments& args);

// Runs each step as a net of its own, in the widest types. An input that is
// left out is null.
Tensors RunRegionsPlainly(const Registry& registry, const OperatorKind& kind,
                          const Arguments& args,
                          const std::vector<const Tensor*>& operands);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_REGION_REFERENCE_H_
