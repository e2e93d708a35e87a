#include "doppio/operators/families.h"

namespace doppio {

void RegisterSignal(Registry&) {}

}  // namespace doppio
