#include "doppio/operators/families.h"

namespace doppio {

void RegisterEinsum(Registry&) {}

}  // namespace doppio
