#include "doppio/operators/families.h"

namespace doppio {
namespace conv {
void RegisterConvolutions(Registry& r);
void RegisterFusedConv(Registry& r);
void RegisterPools(Registry& r);
void RegisterResampling(Registry& r);
}  // namespace conv

void RegisterConv(Registry& r) {
  conv::RegisterConvolutions(r);
  conv::RegisterFusedConv(r);
  conv::RegisterPools(r);
  conv::RegisterResampling(r);
}

}  // namespace doppio
