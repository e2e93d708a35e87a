#include "doppio/operators/families.h"

namespace doppio {
namespace matmul {
void RegisterFusedLayers(Registry& r);
void RegisterLayers(Registry& r);
void RegisterProducts(Registry& r);
}  // namespace matmul

void RegisterMatMul(Registry& r) {
  matmul::RegisterFusedLayers(r);
  matmul::RegisterLayers(r);
  matmul::RegisterProducts(r);
}

}  // namespace doppio
