#include "doppio/operators/families.h"

namespace doppio {
namespace tensor_train {
void RegisterContraction(Registry& r);
void RegisterCores(Registry& r);
void RegisterLayer(Registry& r);
void RegisterPad(Registry& r);
void RegisterSvd(Registry& r);
}  // namespace tensor_train

void RegisterTensorTrain(Registry& r) {
  tensor_train::RegisterContraction(r);
  tensor_train::RegisterCores(r);
  tensor_train::RegisterLayer(r);
  tensor_train::RegisterPad(r);
  tensor_train::RegisterSvd(r);
}

}  // namespace doppio
