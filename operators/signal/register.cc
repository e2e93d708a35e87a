#include "doppio/operators/families.h"

namespace doppio {
namespace fourier {
void RegisterFft(Registry& r);
}  // namespace fourier

void RegisterSignal(Registry& r) { fourier::RegisterFft(r); }

}  // namespace doppio
