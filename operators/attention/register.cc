#include "doppio/operators/families.h"

namespace doppio {

void RegisterAttention(Registry&) {}

}  // namespace doppio
