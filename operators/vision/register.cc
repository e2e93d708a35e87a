#include "doppio/operators/families.h"

namespace doppio {

void RegisterVision(Registry&) {}

}  // namespace doppio
