#include "doppio/operators/families.h"

namespace doppio {
namespace fill {
void RegisterConstants(Registry& r);
void RegisterRandomFills(Registry& r);
void RegisterSequences(Registry& r);
}  // namespace fill

void RegisterFill(Registry& r) {
  fill::RegisterConstants(r);
  fill::RegisterRandomFills(r);
  fill::RegisterSequences(r);
}

}  // namespace doppio
