#include "doppio/workspace/executor/rewrites.h"
namespace doppio {
void Rewrite(Inference&) {}
}  // namespace doppio
