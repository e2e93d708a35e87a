#include "doppio/operators/families.h"

namespace doppio {
namespace reduce {
void RegisterCumulative(Registry& r);
void RegisterEnds(Registry& r);
void RegisterMoments(Registry& r);
void RegisterRanking(Registry& r);
void RegisterReductions(Registry& r);
void RegisterSorting(Registry& r);
void RegisterSumLike(Registry& r);
}  // namespace reduce

void RegisterReduce(Registry& r) {
  reduce::RegisterCumulative(r);
  reduce::RegisterEnds(r);
  reduce::RegisterMoments(r);
  reduce::RegisterRanking(r);
  reduce::RegisterReductions(r);
  reduce::RegisterSorting(r);
  reduce::RegisterSumLike(r);
}

}  // namespace doppio
