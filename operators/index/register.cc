#include "doppio/operators/families.h"

namespace doppio {
namespace indexing {
void RegisterGathers(Registry& r);
void RegisterMasks(Registry& r);
void RegisterScatter(Registry& r);
void RegisterScatterAssign(Registry& r);
void RegisterSegments(Registry& r);
}  // namespace indexing

void RegisterIndex(Registry& r) {
  indexing::RegisterGathers(r);
  indexing::RegisterMasks(r);
  indexing::RegisterScatter(r);
  indexing::RegisterScatterAssign(r);
  indexing::RegisterSegments(r);
}

}  // namespace doppio
