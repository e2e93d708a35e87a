#include "doppio/operators/families.h"

namespace doppio {
namespace normalization {
void RegisterChannelGroups(Registry& r);
void RegisterFusedNorm(Registry& r);
void RegisterLayerNormGradient(Registry& r);
void RegisterScalings(Registry& r);
void RegisterStandardizers(Registry& r);
}  // namespace normalization

void RegisterNormalization(Registry& r) {
  normalization::RegisterChannelGroups(r);
  normalization::RegisterFusedNorm(r);
  normalization::RegisterLayerNormGradient(r);
  normalization::RegisterScalings(r);
  normalization::RegisterStandardizers(r);
}

}  // namespace doppio
