#include "doppio/operators/families.h"

namespace doppio {
namespace index {
void RegisterGathers(Registry& r);
void RegisterMasks(Registry& r);
void RegisterSegments(Registry& r);
}  // namespace index

void RegisterIndex(Registry& r) {
  index::RegisterGathers(r);
  index::RegisterMasks(r);
  index::RegisterSegments(r);
}

}  // namespace doppio
