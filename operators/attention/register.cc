#include "doppio/operators/families.h"

namespace doppio {
namespace attention {
void RegisterDotProduct(Registry& r);
void RegisterFusedAttention(Registry& r);
void RegisterEnforceRange(Registry& r);
}  // namespace attention

void RegisterAttention(Registry& r) {
  attention::RegisterDotProduct(r);
  attention::RegisterFusedAttention(r);
  attention::RegisterEnforceRange(r);
}

}  // namespace doppio
