#include "doppio/operators/families.h"

namespace doppio {
namespace vision {
void RegisterGridSample(Registry& r);
void RegisterResize(Registry& r);
void RegisterRoiAlign(Registry& r);
void RegisterSuppression(Registry& r);
}  // namespace vision

void RegisterVision(Registry& r) {
  vision::RegisterGridSample(r);
  vision::RegisterResize(r);
  vision::RegisterRoiAlign(r);
  vision::RegisterSuppression(r);
}

}  // namespace doppio
