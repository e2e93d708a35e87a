#ifndef DOPPIO_WORKSPACE_OPERATORS_CONDITION_H_
#define DOPPIO_WORKSPACE_OPERATORS_CONDITION_H_

#include <string>

#include "doppio/core/error.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// The value of a blob that steers an If, a While or a plan.
inline bool IsTrue(const Workspace& workspace, const std::string& name) {
  const Tensor& tensor = workspace.Get(name);
  DOPPIO_ENFORCE(tensor.dtype() == DType::kBool && tensor.size() == 1,
                 "the condition \"{}\" must be one bool, got {}", name,
                 tensor.type().ToString());
  bool value = false;
  CopyBytes(tensor.memory(), tensor.raw(), HostMemory(), &value, 1);
  return value;
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_OPERATORS_CONDITION_H_
