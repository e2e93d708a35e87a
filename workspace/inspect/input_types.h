// The types of a net's inputs as text, for a flag or within the net.

#ifndef DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_
#define DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::inspect {

// From items such as "X=1x4", "ids=8x5:int64" and, for a scalar, "t=".
DOPPIO_EXPORT NamedTypes ParseTypes(const std::vector<std::string>& items);

// A Model notes its inputs, in that form, in the net's argument input_shapes.
void DeclareInput(NetDef& net, const std::string& name, const TensorType& type);
NamedTypes DeclaredInputs(const NetDef& net);

}  // namespace doppio::inspect

#endif  // DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_
