#include "doppio/operators/families.h"

namespace doppio {
namespace elementwise {
void RegisterActivations(Registry& r);
void RegisterAffine(Registry& r);
void RegisterBinary(Registry& r);
void RegisterBroadcast(Registry& r);
void RegisterCasts(Registry& r);
void RegisterChoices(Registry& r);
void RegisterDropout(Registry& r);
void RegisterGates(Registry& r);
void RegisterFormula(Registry& r);
void RegisterFunctions(Registry& r);
void RegisterMod(Registry& r);
void RegisterVariadic(Registry& r);
}  // namespace elementwise

void RegisterElementwise(Registry& r) {
  elementwise::RegisterActivations(r);
  elementwise::RegisterAffine(r);
  elementwise::RegisterBinary(r);
  elementwise::RegisterBroadcast(r);
  elementwise::RegisterCasts(r);
  elementwise::RegisterChoices(r);
  elementwise::RegisterDropout(r);
  elementwise::RegisterGates(r);
  elementwise::RegisterFormula(r);
  elementwise::RegisterFunctions(r);
  elementwise::RegisterMod(r);
  elementwise::RegisterVariadic(r);
}

}  // namespace doppio
