// The built-in operators. Each family is registered by a call, so that static
// linking needs no flag and a program can link only those that it uses. Each
// call is defined in its folder's register.cc.

#ifndef DOPPIO_OPERATORS_FAMILIES_H_
#define DOPPIO_OPERATORS_FAMILIES_H_

#include "doppio/core/export.h"

namespace doppio {

class Registry;

DOPPIO_EXPORT void RegisterElementwise(Registry& r);
DOPPIO_EXPORT void RegisterLoss(Registry& r);
DOPPIO_EXPORT void RegisterOptimizer(Registry& r);
DOPPIO_EXPORT void RegisterTags(Registry& r);
DOPPIO_EXPORT void RegisterMatMul(Registry& r);
DOPPIO_EXPORT void RegisterReduce(Registry& r);
DOPPIO_EXPORT void RegisterConv(Registry& r);
DOPPIO_EXPORT void RegisterNormalization(Registry& r);
DOPPIO_EXPORT void RegisterTensorTrain(Registry& r);
DOPPIO_EXPORT void RegisterShape(Registry& r);
DOPPIO_EXPORT void RegisterFill(Registry& r);
DOPPIO_EXPORT void RegisterIndex(Registry& r);
DOPPIO_EXPORT void RegisterDistribution(Registry& r);
DOPPIO_EXPORT void RegisterLinearAlgebra(Registry& r);
DOPPIO_EXPORT void RegisterRecurrent(Registry& r);
DOPPIO_EXPORT void RegisterAttention(Registry& r);
DOPPIO_EXPORT void RegisterEinsum(Registry& r);
DOPPIO_EXPORT void RegisterSignal(Registry& r);
DOPPIO_EXPORT void RegisterVision(Registry& r);
DOPPIO_EXPORT void RegisterQuantized(Registry& r);

}  // namespace doppio

#endif  // DOPPIO_OPERATORS_FAMILIES_H_
