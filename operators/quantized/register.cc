#include "doppio/operators/families.h"

namespace doppio {

void RegisterQuantized(Registry&) {}

}  // namespace doppio
