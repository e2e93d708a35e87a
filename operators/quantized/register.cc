#include "doppio/operators/families.h"

namespace doppio {
namespace quantized {
void RegisterBlocks(Registry& r);
void RegisterFusedBytes(Registry& r);
void RegisterIntegerProducts(Registry& r);
void RegisterLinearQuantization(Registry& r);
}  // namespace quantized

void RegisterQuantized(Registry& r) {
  quantized::RegisterBlocks(r);
  quantized::RegisterFusedBytes(r);
  quantized::RegisterIntegerProducts(r);
  quantized::RegisterLinearQuantization(r);
}

}  // namespace doppio
