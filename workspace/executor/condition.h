#ifndef DOPPIO_WORKSPACE_EXECUTOR_CONDITION_H_
#define DOPPIO_WORKSPACE_EXECUTOR_CONDITION_H_

#include <string_view>

#include "doppio/core/blob.h"
#include "doppio/core/error.h"

namespace doppio::executor {

// The value of a blob that steers an If, a While or a plan.
inline bool IsTrue(const Blob& blob, std::string_view name) {
  DOPPIO_ENFORCE(blob.is_tensor(), "the condition \"{}\" holds no tensor",
                 name);
  const Tensor& tensor = blob.tensor();
  DOPPIO_ENFORCE(tensor.dtype() == DType::kBool && tensor.size() == 1,
                 "the condition \"{}\" must be one bool, got {}", name,
                 tensor.type().ToString());
  bool value = false;
  CopyBytes(tensor.memory(), tensor.raw(), HostMemory(), &value, 1);
  return value;
}

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_CONDITION_H_
