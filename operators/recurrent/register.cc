#include "doppio/operators/families.h"

namespace doppio {
namespace recurrent {
void RegisterBackward(Registry& r);
void RegisterForward(Registry& r);
void RegisterRecurrence(Registry& r);
void RegisterSequenceMask(Registry& r);
}  // namespace recurrent

void RegisterRecurrent(Registry& r) {
  recurrent::RegisterForward(r);
  recurrent::RegisterBackward(r);
  recurrent::RegisterRecurrence(r);
  recurrent::RegisterSequenceMask(r);
}

}  // namespace doppio
