#include "doppio/operators/families.h"

namespace doppio {
namespace optimizer {
void RegisterEnforceFinite(Registry& r);
void RegisterSchedule(Registry& r);
void RegisterSparseUpdates(Registry& r);
void RegisterUpdates(Registry& r);
}  // namespace optimizer

void RegisterOptimizer(Registry& r) {
  optimizer::RegisterEnforceFinite(r);
  optimizer::RegisterSchedule(r);
  optimizer::RegisterSparseUpdates(r);
  optimizer::RegisterUpdates(r);
}

}  // namespace doppio
