#ifndef DOPPIO_WORKSPACE_IO_ARGUMENT_TEXT_H_
#define DOPPIO_WORKSPACE_IO_ARGUMENT_TEXT_H_

#include <string_view>

#include "doppio/core/export.h"
#include "doppio/core/schema.h"

namespace doppio {

// An argument as typed: "axis=1", "pads=1,1", "pads=[1, 1]", "order=NHWC".
DOPPIO_EXPORT Argument ParseArgument(const Schema& schema,
                                     std::string_view text);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_IO_ARGUMENT_TEXT_H_
