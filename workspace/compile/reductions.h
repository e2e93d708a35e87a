#ifndef DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_
#define DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_

#include "doppio/workspace/compile/statement.h"

namespace doppio::codegen {

// Each step of a sum waits for the one before. So this splits the reductions of
// a nest until enough of them run side by side, and takes vectors along those
// that have none. It also sums long runs in blocks, which rounds less.
void SplitReductions(Program& program, Statement& nest);

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_REDUCTIONS_H_
