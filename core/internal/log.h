// Diagnostics, through glog. They are silent unless its verbosity is 1 or more.
// The library never initialises glog unasked, which is its host's to do; until
// then glog writes to standard error. Not for use in an operator's Run.

#ifndef DOPPIO_CORE_INTERNAL_LOG_H_
#define DOPPIO_CORE_INTERNAL_LOG_H_

#include <fmt/core.h>
#include <glog/logging.h>

#include "doppio/core/export.h"
#include "doppio/core/internal/text.h"

namespace doppio {

// For the `doppio` program, which cannot do this itself in the wheel, where the
// library's glog is private. Call it once.
DOPPIO_EXPORT void StartLogging(int verbosity);

}  // namespace doppio

// Takes a format and its arguments, which are evaluated only if it is shown.
#define DOPPIO_LOG(...) VLOG(1) << ::doppio::Printable(fmt::format(__VA_ARGS__))

#endif  // DOPPIO_CORE_INTERNAL_LOG_H_
