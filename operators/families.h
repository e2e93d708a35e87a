// The built-in operators. Each family is registered by a call, so that static
// linking needs no flag and a program can link only those that it uses. Each
// call is defined in its folder's register.cc.

#ifndef DOPPIO_OPERATORS_FAMILIES_H_
#define DOPPIO_OPERATORS_FAMILIES_H_

namespace doppio {

class Registry;

void RegisterElementwise(Registry& r);
void RegisterLoss(Registry& r);
void RegisterOptimizer(Registry& r);
void RegisterTags(Registry& r);
void RegisterMatMul(Registry& r);
void RegisterReduce(Registry& r);
void RegisterConv(Registry& r);
void RegisterNormalization(Registry& r);
void RegisterTensorTrain(Registry& r);
void RegisterShape(Registry& r);
void RegisterFill(Registry& r);
void RegisterIndex(Registry& r);
void RegisterDistribution(Registry& r);
void RegisterLinearAlgebra(Registry& r);

}  // namespace doppio

#endif  // DOPPIO_OPERATORS_FAMILIES_H_
