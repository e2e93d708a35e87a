#include "doppio/operators/families.h"

namespace doppio {
namespace conv {
void RegisterConvolutions(Registry& r);
void RegisterPools(Registry& r);
void RegisterResampling(Registry& r);
}  // namespace conv

void RegisterConv(Registry& r) {
  conv::RegisterConvolutions(r);
  conv::RegisterPools(r);
  conv::RegisterResampling(r);
}

}  // namespace doppio
