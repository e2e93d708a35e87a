#include "doppio/operators/families.h"

namespace doppio {
namespace loss {
void RegisterDistances(Registry& r);
void RegisterLabels(Registry& r);
void RegisterSoftmax(Registry& r);
void RegisterSoftmaxWithLoss(Registry& r);
void RegisterTargets(Registry& r);
}  // namespace loss

void RegisterLoss(Registry& r) {
  loss::RegisterDistances(r);
  loss::RegisterLabels(r);
  loss::RegisterSoftmax(r);
  loss::RegisterSoftmaxWithLoss(r);
  loss::RegisterTargets(r);
}

}  // namespace doppio
