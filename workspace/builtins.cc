#include "doppio/workspace/builtins.h"

#include "doppio/core/registry.h"
#include "doppio/operators/families.h"
#include "doppio/workspace/operators/families.h"

namespace doppio {
namespace {

Registry Builtins() {
  Registry r;
  RegisterElementwise(r);
  RegisterLoss(r);
  RegisterOptimizer(r);
  RegisterTags(r);
  RegisterMatMul(r);
  RegisterReduce(r);
  RegisterConv(r);
  RegisterNormalization(r);
  RegisterTensorTrain(r);
  RegisterShape(r);
  RegisterFill(r);
  RegisterIndex(r);
  RegisterDistribution(r);
  RegisterLinearAlgebra(r);
  RegisterControlFlow(r);
  RegisterFiles(r);
  RegisterPrint(r);
  RegisterCollectives(r);
  return r;
}

}  // namespace

Registry& DefaultRegistry() {
  static Registry& registry = *new Registry(Builtins());
  return registry;
}

}  // namespace doppio
