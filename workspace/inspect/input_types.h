// The types of a net's inputs as text, for a flag or within the net.

#ifndef DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_
#define DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_

#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::inspect {

// From items such as "X=1x4", "ids=8x5:int64" and, for a scalar, "t=". What an
// item leaves out is as the net declares it: the type, which is otherwise
// float32, and the fixed extents, if it gives only the open ones or has a "?".
// The item "*=1" is for every open extent that is still left.
DOPPIO_EXPORT NamedTypes ParseTypes(const std::vector<std::string>& items,
                                    const NetDef& net = {});

// Feeds each of these, and each input that the net declares in full and the
// workspace lacks, and returns their names. Floats are drawn from [0, 1), and
// the others are 1 or true: a valid index, length and mask for most models.
DOPPIO_EXPORT std::vector<std::string> FeedStandIns(Workspace& workspace,
                                                    const NetDef& net,
                                                    NamedTypes types);

// Throws unless there are no names, and says what the net declares of each.
void EnforceNoneMissing(std::vector<std::string> names, const NetDef& net);

// A Model notes its inputs, in that form, in the net's argument input_shapes.
void DeclareInput(NetDef& net, const std::string& name, const TensorType& type);
NamedTypes DeclaredInputs(const NetDef& net);

}  // namespace doppio::inspect

#endif  // DOPPIO_WORKSPACE_INSPECT_INPUT_TYPES_H_
