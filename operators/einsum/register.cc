#include "doppio/operators/families.h"

namespace doppio {
namespace einsum {
void RegisterContraction(Registry& r);
void RegisterLabelledAxes(Registry& r);
}  // namespace einsum

void RegisterEinsum(Registry& r) {
  einsum::RegisterContraction(r);
  einsum::RegisterLabelledAxes(r);
}

}  // namespace doppio
