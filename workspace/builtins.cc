#include "doppio/workspace/builtins.h"

#include "doppio/core/registry.h"
#include "doppio/operators/families.h"
#include "doppio/workspace/operators/families.h"
#include "doppio/workspace/operators/files.h"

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
  RegisterRecurrent(r);
  RegisterAttention(r);
  RegisterEinsum(r);
  RegisterSignal(r);
  RegisterVision(r);
  RegisterQuantized(r);
  RegisterControlFlow(r);
  RegisterPrint(r);
  RegisterCollectives(r);
  return WithoutFileOperators(r);
}

}  // namespace

Registry& DefaultRegistry() {
  static Registry& registry = *new Registry(Builtins());
  return registry;
}

}  // namespace doppio
