// One operator as a function of tensors.

#ifndef DOPPIO_WORKSPACE_RUN_OPERATOR_H_
#define DOPPIO_WORKSPACE_RUN_OPERATOR_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/net_options.h"

namespace doppio {

// RunOperator("Softmax", {{"axis", 0}}, {{"x", x}}). The inputs go by position;
// their names only appear in errors. Returns the outputs on the host, named as
// in the manual: those that `options.outputs` picks, or else the usual ones. If
// `options.outputs` has other names, it names all outputs, in order.
//
// Each call has a workspace of its own, so threads may call it at once.
DOPPIO_EXPORT NamedTensors
RunOperator(std::string_view type, const std::vector<Argument>& arguments,
            NamedTensors inputs, NetOptions options = {}, int64_t seed = 0,
            const Registry& registry = DefaultRegistry());

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_RUN_OPERATOR_H_
