#include "doppio/operators/families.h"

namespace doppio {
namespace quantized {
void RegisterBlocks(Registry& r);
void RegisterIntegerMatMul(Registry& r);
}  // namespace quantized

void RegisterQuantized(Registry& r) {
  quantized::RegisterBlocks(r);
  quantized::RegisterIntegerMatMul(r);
}

}  // namespace doppio
