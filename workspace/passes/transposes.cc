#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {

void AbsorbTransposes(Rewriter& /*graph*/) {}

}  // namespace doppio::passes
