#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {

void FuseQuantized(Rewriter& /*graph*/) {}

}  // namespace doppio::passes
