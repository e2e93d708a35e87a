#include "doppio/operators/families.h"

namespace doppio {
namespace distribution {
void RegisterCategorical(Registry& r);
void RegisterQuantileEncode(Registry& r);
}  // namespace distribution

void RegisterDistribution(Registry& r) {
  distribution::RegisterCategorical(r);
  distribution::RegisterQuantileEncode(r);
}

}  // namespace doppio
