// Operators and nets written in C++, and their arguments as core sees them.

#ifndef DOPPIO_PROTO_DEFS_H_
#define DOPPIO_PROTO_DEFS_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {

// MakeOperator("FC", {"x", "w", "b"}, {"y"}, {{"axis", 2}}). An empty name
// leaves out an input or output.
DOPPIO_EXPORT OperatorDef MakeOperator(std::string_view type,
                                       const std::vector<std::string>& inputs,
                                       const std::vector<std::string>& outputs,
                                       const Arguments& args = {});

// `outputs` become its external_output, and `inputs` its external_input.
DOPPIO_EXPORT NetDef MakeNet(const std::vector<OperatorDef>& operators,
                             const std::vector<std::string>& outputs = {},
                             const std::vector<std::string>& inputs = {});

// The blobs that it and the nets within it read before it writes them, in that
// order.
DOPPIO_EXPORT std::vector<std::string> BlobsRead(const NetDef& net);

// Its external_output, or else its last operator's outputs, each once.
DOPPIO_EXPORT std::vector<std::string> DefaultOutputs(const NetDef& net);

// Throws if it has values of several kinds. One with none is an empty list.
DOPPIO_EXPORT Argument FromProto(const ArgumentDef& def);
DOPPIO_EXPORT ArgumentDef ToProto(const Argument& argument);

// Throws if a name is given twice with different values.
DOPPIO_EXPORT Arguments ArgumentsOf(const OperatorDef& def);

}  // namespace doppio

#endif  // DOPPIO_PROTO_DEFS_H_
