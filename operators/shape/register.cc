#include "doppio/operators/families.h"

namespace doppio {
namespace shape {
void RegisterConcat(Registry& r);
void RegisterGuards(Registry& r);
void RegisterPad(Registry& r);
void RegisterRowBlocks(Registry& r);
void RegisterSlices(Registry& r);
void RegisterTiles(Registry& r);
void RegisterTransposes(Registry& r);
void RegisterViews(Registry& r);
}  // namespace shape

void RegisterShape(Registry& r) {
  shape::RegisterConcat(r);
  shape::RegisterGuards(r);
  shape::RegisterPad(r);
  shape::RegisterRowBlocks(r);
  shape::RegisterSlices(r);
  shape::RegisterTiles(r);
  shape::RegisterTransposes(r);
  shape::RegisterViews(r);
}

}  // namespace doppio
